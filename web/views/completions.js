// Under the inspected word's trace: the whole words and phrases that a word which leads a readout may be the start of.
/** @import { App } from "../main.js" */
/** @import { Store } from "../state/store.js" */
import { changes } from "../state/memo.js";
import { missingCompletions } from "../state/questions.js";
import { isFunctionWord } from "../state/vocabulary.js";
import { chip } from "./chips.js";
import { byId, fill, h } from "./dom.js";
import { rankLabel, scoreLabel } from "./format.js";
import { pinWords } from "./pins.js";

const MOST_OFFERED = 6;

/**
 * The cell at the cursor in which the inspected word is likeliest, of those that it leads.
 * @param {Store} store
 */
function leadingCell({ subject, lensView, state: { cursor } }) {
  const thoughts = cursor ? lensView.thoughts(cursor) : [];
  const thought = thoughts.find(({ w }) => w === subject?.word);
  // The candidates' scores mean little unless the word has one to compare them with.
  if (!cursor || thought?.score == null || isFunctionWord(thought.w)) return undefined;
  const [led] = thought.prof
    .filter(([layer, p]) => thoughts.every(({ prof }) => prof.every((other) => other[0] !== layer || other[1] <= p)))
    .sort((a, b) => b[1] - a[1]);
  return led && { position: cursor, layer: led[0], word: thought.w };
}

/** @type {(app: App) => () => void} */
export function completionsPainter({ store, asker }) {
  asker.want(() => {
    const cell = store.state.mode === "paused" && leadingCell(store);
    return cell ? [missingCompletions(store.lensView, cell.position, cell.layer, cell.word)] : [];
  });

  /** @param {string} text */
  const watch = (text) => pinWords(store, [text]) && store.inspect(text, false);

  const changed = changes();
  return () => {
    const cell = leadingCell(store);
    const found = cell?.position.turn.answers.completions(
      store.lensView.lens,
      cell.position.frame.pos,
      cell.layer,
      cell.word,
    );
    if (!changed(found)) return;
    const chips = (found?.candidates ?? []).slice(0, MOST_OFFERED).map(({ text, score, rank }) =>
      chip(text, scoreLabel(score), {
        title: `Watch it. Here it has ${rankLabel(rank)}`,
        onclick: () => watch(text),
      }),
    );
    fill(byId("completions"), chips.length > 0 && h("small", {}, `“${found?.word}” may stand for`), ...chips);
  };
}
