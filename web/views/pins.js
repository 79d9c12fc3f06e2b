// The watched words: typing them, and taking them off again.
/** @import { View } from "../main.js" */
/** @import { Store } from "../state/store.js" */
import { conceptsIn, nameOf } from "../state/concepts.js";
import { changes } from "../state/memo.js";
import { hasSource } from "../state/questions.js";
import { LONGEST_WORD, MOST_MEMBERS, MOST_PINS, spellingOf, watchedWords, withPins } from "../state/selection.js";
import { chip } from "./chips.js";
import { byId, fill, h } from "./dom.js";
import { spellingLabel } from "./format.js";

const MOST_OFFERED = 24;

/**
 * Pins all of the words, or says why not.
 * @type {(store: Store, words: string[]) => boolean}
 */
export function pinWords(store, words) {
  const pins = withPins(store.state.pins, words);
  const fits = words.every((word) => pins.includes(word));
  if (fits) store.update({ pins });
  else
    store.complain(
      `Up to ${MOST_PINS} words can be watched at once, each of up to ${LONGEST_WORD} characters. Sets hold 1 to ${MOST_MEMBERS} in all.`,
    );
  return fits;
}

/** @type {View} */
export function pinsView({ store, asker }) {
  const field = byId("watch-word", HTMLInputElement);
  field.onfocus = () => {
    const { turn, hasModel } = store;
    // With no words, the server only gets the turn ready, so that the first one is answered at once.
    if (hasModel && turn && hasSource(turn) && !store.busy)
      asker.ask({ type: "watch", turn: `${turn.user.turn}`, words: [] });
  };
  byId("watch-form").onsubmit = (event) => {
    event.preventDefault();
    const text = field.value.trim();
    const words = conceptsIn(text);
    if (text && pinWords(store, words.length ? words : [text])) field.value = "";
  };

  /** @type {(word: string, i: number) => HTMLElement} */
  function pinned(word, i) {
    const { session, pins } = store.state;
    const spelling = session && spellingOf(session, word);
    const remove = () => {
      store.update({ pins: pins.filter((pin) => pin !== word) });
      byId("pins").focus();
    };
    return h(
      "span",
      { className: `pin series-${i}` },
      chip(nameOf(word), "", {
        title: spelling ? spellingLabel(spelling) : "",
        onclick: () => store.inspect(word, false),
      }),
      h("button", { type: "button", ariaLabel: `Stop watching ${nameOf(word)}`, onclick: remove }, "×"),
    );
  }

  const changed = changes();
  return () => {
    const { pins, session } = store.state;
    if (!session || !changed(pins, session, store.timeline, store.hasModel)) return;
    const recorded = store.hasModel ? [] : watchedWords(session).filter((word) => !pins.includes(word));
    const offers = recorded
      .slice(0, MOST_OFFERED)
      .map((word) =>
        chip(nameOf(word), "+", { title: "Recorded in this session", onclick: () => pinWords(store, [word]) }),
      );
    fill(byId("pins"), ...pins.map(pinned), ...offers);
    const split = pins.map((word) => spellingOf(session, word)).filter((spelling) => spelling?.split);
    fill(
      byId("splits"),
      ...split.map((spelling) => spelling && h("p", {}, h("b", {}, spelling.word), ` ${spellingLabel(spelling)}`)),
    );
  };
}
