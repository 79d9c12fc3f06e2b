// The edits in force on a turn, as the transcript shows them, and what they came to.
/** @import { App } from "../main.js" */
/** @import { Turn } from "../state/session.js" */
import { resultKey } from "../state/answers.js";
import { mostMoved, positionAt } from "../state/comparison.js";
import { nameOf } from "../state/concepts.js";
import { editsOf, isMix } from "../state/edits.js";
import { h } from "./dom.js";
import { editName, editScope, finePercent, swapArrow, verdictLabel } from "./format.js";

/** @type {(app: App, turn: Turn, index: number) => HTMLElement} */
function editRow({ store, chat, player }, turn, index) {
  const edits = editsOf(turn);
  const edit = edits[index];
  const tokens = edit.tokens?.length ? `${edit.tokens.join(swapArrow(edit))} · ` : "";
  const parts = [h("b", {}, editName(edit)), h("small", {}, tokens + editScope(edit))];
  if (store.state.recording !== null) return h("li", {}, h("div", {}, ...parts));
  const disabled = !chat.canSend;
  function remove() {
    const { baseline } = turn;
    // The run with no edits is there already.
    if (edits.length === 1 && baseline && !editsOf(baseline).length) player.switchBranch(baseline);
    else chat.rerun(turn, edits.toSpliced(index, 1));
  }
  const change = () => store.update({ draft: { turn, edits, index }, refusal: null, word: null });
  return h(
    "li",
    {},
    h("button", { disabled: disabled || isMix(edit), title: "Change this edit", onclick: change }, ...parts),
    h(
      "button",
      { disabled, ariaLabel: `Take off ${editName(edit)}`, title: "Take this edit off", onclick: remove },
      "×",
    ),
  );
}

/** @type {(app: App, turn: Turn) => HTMLElement[]} */
export function editParts(app, turn) {
  const edits = editsOf(turn);
  if (!edits.length) return [];
  const effect = turn.answers.verdict;
  const answer = effect && mostMoved(effect);
  const moved =
    answer && `${nameOf(answer.spelling.word)} ${finePercent(answer.clean)} → ${finePercent(answer.edited)}`;
  function compare() {
    if (app.store.turn !== turn) app.player.switchBranch(turn);
    app.store.update({ view: "compare", effect: effect ? resultKey(effect) : null });
    const measured = effect && positionAt(turn, effect.pos);
    if (measured) app.player.seek(measured);
  }
  const verdict = effect && h("span", { className: `verdict ${effect.verdict}` }, verdictLabel(effect));
  return [
    h("ul", { ariaLabel: "Edits in force" }, ...edits.map((_, i) => editRow(app, turn, i))),
    // A written turn shows its notes above its messages.
    ...((!turn.user.messages && turn.user.notes) || []).map((note) => h("p", { className: "note" }, note)),
    h(
      "button",
      { className: "to-compare", title: "Compare the two runs", onclick: compare },
      verdict ?? "Compare",
      moved && ` ${moved}`,
    ),
  ];
}
