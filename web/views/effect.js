// What a turn's edits did to an answer, beside what random edits of the same size do.
/** @import { AnswerEffect, Effect } from "../generated/protocol" */
/** @import { App } from "../main.js" */
/** @import { Turn } from "../state/session.js" */
import { namedAnswers } from "../state/answers.js";
import { partingOf, positionAt } from "../state/comparison.js";
import { nameOf } from "../state/concepts.js";
import { changes } from "../state/memo.js";
import { hasSource } from "../state/questions.js";
import { byId, fill, h, setText } from "./dom.js";
import {
  absenceLabel,
  controlsNote,
  finePercent,
  positionLabel,
  progressLabel,
  spellingLabel,
  spreadLabel,
  verdictLabel,
} from "./format.js";
import { resultPicker } from "./results.js";

const SAME_WORDS =
  " Both runs are measured on the edited reply, so what merely follows from its earlier words is no effect.";

/** @param {number} p */
const along = (p) => `${p * 100}%`;

/** @param {AnswerEffect} answer */
function plot({ clean, edited, controls }) {
  /** @type {(className: string, p: number) => HTMLElement} */
  const mark = (className, p) => h("i", { className, style: `left: ${along(p)}` });
  const [low, high] = [Math.min(clean, edited), Math.max(clean, edited)];
  const move = h("i", { className: "move", style: `left: ${along(low)}; right: calc(100% - ${along(high)})` });
  const marks = [...controls.map((p) => mark("control", p)), mark("clean", clean), mark("edited", edited)];
  return h("div", { className: "plot", ariaHidden: "true" }, move, ...marks);
}

/**
 * The painter returns the effect on show.
 * @type {(app: App) => (turn: Turn) => Effect | undefined}
 */
export function effectPainter({ store, asker }) {
  const field = byId("answer", HTMLInputElement);
  const pick = resultPicker(store, "effect", byId("effects", HTMLSelectElement));
  /** @type {{turn: Turn, effect: Effect | undefined} | undefined} */
  let shown;

  /** @type {(pos: number | null | undefined, words: string[]) => void} */
  function measure(pos, words) {
    if (!shown) return;
    const { turn, effect } = shown;
    // An answer that is still being measured is in no effect yet.
    const awaited = asker.awaited("effect");
    const coming = awaited?.type === "effect" && awaited.turn === turn.user.turn ? (awaited.answers ?? []) : [];
    const measured = effect ? namedAnswers(effect).map(({ spelling }) => spelling.word) : [];
    const answers = [...new Set([...words, ...coming, ...measured])];
    store.update({ effect: null });
    asker.ask({ type: "effect", turn: `${turn.user.turn}`, pos, answers });
  }
  byId("answer-form").onsubmit = (event) => {
    event.preventDefault();
    // Unless a position was picked, the answer is looked for in the whole reply: it may come later than the first change.
    const picked = shown?.effect && !shown.turn.answers.isOfWholeReply(shown.effect) ? shown.effect.pos : undefined;
    if (field.value.trim()) measure(picked, [field.value.trim()]);
    field.value = "";
  };
  byId("measure-here").onclick = () => measure(store.state.cursor?.frame.pos, []);

  /** @param {AnswerEffect} answer */
  function answerRow(answer) {
    const { spelling, clean, edited, controls } = answer;
    const name = h(
      "button",
      {
        title: spellingLabel(spelling),
        onclick: () => store.inspect(spelling.word, `${spelling.tracked}` === spelling.word),
      },
      nameOf(spelling.word),
    );
    return h(
      "tr",
      {},
      h(
        "th",
        { scope: "row" },
        name,
        spelling.split && h("small", {}, `only its start, ${spelling.tracked.join(", ")}`),
      ),
      h("td", {}, finePercent(clean)),
      h("td", { className: "after" }, finePercent(edited)),
      h("td", { title: controls.map(finePercent).join(", ") }, spreadLabel(controls)),
      h("td", {}, plot(answer)),
    );
  }

  const changed = changes();
  return (turn) => {
    const { cursor, asking } = store.state;
    const effect = pick(turn.answers.effects, ({ pos }) => positionLabel(turn, pos));
    shown = { turn, effect };
    const isAsked = asking?.question.type === "effect" && asking.question.turn === turn.user.turn;
    const working = isAsked ? `Running the edit and its random controls…${progressLabel(asking.status)}` : "";
    setText(byId("effect-note"), working || (effect ? "" : absenceLabel(store, turn, store.lensView, "The effect")));
    byId("answer-form").hidden = !store.hasModel || !hasSource(turn);
    byId("measure-here", HTMLButtonElement).disabled =
      !positionAt(turn, cursor?.frame.pos ?? -1) || cursor?.frame.pos === effect?.pos;
    if (changed(effect)) {
      byId("effect-result").hidden = !effect;
      if (!effect) return effect;
      fill(
        byId("verdict"),
        h("span", { className: `verdict ${effect.verdict}` }, verdictLabel(effect)),
        ` ${effect.message}`,
        effect.verdict === "none" && store.pair && partingOf(store.pair) !== null && SAME_WORDS,
      );
      byId("verdict").role = effect.verdict === "damaged" ? "alert" : "status";
      fill(byId("answers"), ...effect.answers.map(answerRow));
      setText(byId("controls-note"), controlsNote(effect));
    }
    return effect;
  };
}
