// The next thing to try on a turn, where a newcomer would not find it.
/** @import { App } from "../main.js" */
/** @import { Turn } from "../state/session.js" */
import { editsOf } from "../state/edits.js";
import { SWAP_EXAMPLE } from "../state/examples.js";
import { explainedTokens, keyTokenOf } from "../state/why.js";
import { h } from "./dom.js";
import { wordBegunBy } from "./format.js";
import { explain } from "./why.js";

const BEYOND_ENGLISH = /(?![a-zA-Z])[\p{L}\p{N}]/u;

/** @type {(label: string, onclick: () => void) => HTMLElement} */
const offer = (label, onclick) => h("button", { className: "offer outlined", onclick }, label);

/** @type {(app: App, turn: Turn) => (HTMLElement | false)[]} */
export function offersFor(app, turn) {
  const { store, chat } = app;
  const token = store.hasModel ? keyTokenOf(turn) : explainedTokens(turn).at(-1);
  const why = !!token && offer(`Why did it say “${wordBegunBy(token)}”?`, () => explain(app, token));
  if (!store.hasModel) return [why];
  const { text } = turn.user;
  const { prompt, edit } = SWAP_EXAMPLE;
  const isHidden = store.lensView.vocabulary === "english" && BEYOND_ENGLISH.test(text);
  const isExample = text === prompt && !editsOf(turn).length && store.state.recording === null;
  return [
    why,
    isHidden && offer("Show numbers and other scripts", () => store.update({ vocabulary: "words" })),
    isExample && offer(`Swap ${edit.word} for ${edit.to} in its thoughts`, () => chat.rerun(turn, [edit])),
  ];
}
