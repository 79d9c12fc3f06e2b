// Where an edit matters: its effect on one answer when it is confined to one band of layers at one token.
/** @import { Effect, Sweep } from "../generated/protocol" */
/** @import { App } from "../main.js" */
/** @import { Turn } from "../state/session.js" */
import { mostMoved, positionAt, sweepMap } from "../state/comparison.js";
import { nameOf } from "../state/concepts.js";
import { changes } from "../state/memo.js";
import { arrowKeys } from "./arrow-keys.js";
import { byId, fill, h, setText } from "./dom.js";
import { finePercent, positionLabel, signed, sweepRowLabel, tokenLabelAt, whyNotAsked } from "./format.js";
import { resultPicker } from "./results.js";

const MOST_UPRIGHT_LABELS = 10;
const INVITATION =
  "A sweep confines the edit to one token and one band of layers at a time, and maps what each does to the answer.";

/** @type {(app: App) => (turn: Turn, effect: Effect | undefined) => void} */
export function sweepPainter({ store, player, asker }) {
  const answer = byId("sweep-answer", HTMLSelectElement);
  const progress = byId("sweep-progress", HTMLProgressElement);
  const pick = resultPicker(store, "sweep", byId("sweeps", HTMLSelectElement));
  byId("sweep-cancel").onclick = () => asker.cancel("sweep");
  const keepFocus = arrowKeys(byId("sweep-map", HTMLTableElement));
  let started = false;

  /** @type {(turn: Turn, sweep: Sweep) => void} */
  function drawMap(turn, sweep) {
    const { rows, reach } = sweepMap(sweep);
    /** @param {number} pos */
    const name = (pos) => tokenLabelAt(turn, pos);
    /** @type {(layers: number[] | null, cell: {pos: number, p: number, change: number}) => string} */
    const describe = (layers, { pos, p, change }) =>
      `“${name(pos)}” (position ${pos}), ${sweepRowLabel(layers)}: ${finePercent(p)}, ${signed(change)} in log-odds`;
    const body = rows.map(({ layers, cells }) => {
      const row = cells.map((cell) => {
        const title = describe(layers, cell);
        const onclick = () => {
          const position = positionAt(turn, cell.pos);
          setText(byId("sweep-value"), title);
          if (position) player.seek(position);
        };
        const [className, style] = [cell.change < 0 ? "lost" : "gained", `--heat: ${Math.abs(cell.change) / reach}`];
        return h("td", { title, ariaLabel: title, className, style, onclick });
      });
      return h("tr", { className: layers ? "" : "whole" }, h("th", { scope: "row" }, sweepRowLabel(layers)), ...row);
    });
    const head = sweep.positions.map((pos) => h("th", { scope: "col" }, h("span", {}, name(pos))));
    const className = head.length > MOST_UPRIGHT_LABELS ? "crowded" : "";
    keepFocus(() =>
      fill(byId("sweep-map"), h("thead", { className }, h("tr", {}, h("td"), ...head)), h("tbody", {}, ...body)),
    );
    const [strongest] = rows
      .flatMap(({ layers, cells }) => (layers ? cells.map((cell) => ({ layers, cell })) : []))
      .sort((a, b) => Math.abs(b.cell.change) - Math.abs(a.cell.change));
    const unfinished = sweep.positions.includes(sweep.pos) ? "" : " The sweep has not covered every token.";
    const start = `Each cell confines the edit to one token and one band. Unedited, the answer has ${finePercent(sweep.clean)}.`;
    setText(byId("sweep-caption"), start + unfinished);
    setText(byId("sweep-value"), strongest ? `Strongest: ${describe(strongest.layers, strongest.cell)}` : "");
    fill(byId("sweep-scale"), `log-odds ${signed(-reach)}`, h("i"), signed(reach));
  }

  const [effectChanged, sweepChanged] = [changes(), changes()];
  return (turn, effect) => {
    const { asking } = store.state;
    const sweep = pick(turn.answers.sweeps, ({ answer, pos }) => `${nameOf(answer.word)} ${positionLabel(turn, pos)}`);
    const awaited = asker.awaited("sweep") !== undefined;
    if (effectChanged(effect)) {
      fill(
        answer,
        ...(effect?.answers ?? []).map(({ spelling: { word } }) => h("option", { value: word }, `for ${nameOf(word)}`)),
      );
      answer.value = (effect && mostMoved(effect)?.spelling.word) ?? "";
      byId("sweep-start").onclick = () => {
        started = true;
        store.update({ tab: "sweep", sweep: null });
        asker.ask({ type: "sweep", turn: `${turn.user.turn}`, answer: answer.value, pos: effect?.pos });
      };
    }
    byId("sweep-ask").hidden = !store.hasModel || !effect?.answers.length || awaited;
    byId("sweep-busy").hidden = !awaited;
    // A cancel stops all that the socket has sent, and would take a waiting message with it.
    byId("sweep-cancel", HTMLButtonElement).disabled = store.busy;
    const done = asking?.question.type === "sweep" ? asking.status?.progress : null;
    if (done == null) progress.removeAttribute("value");
    else progress.value = done;
    const absence = store.hasModel ? INVITATION : `No sweep was recorded here, and ${whyNotAsked(store)}.`;
    setText(byId("sweep-note"), sweep ? "" : absence);
    if (!sweepChanged(sweep)) return;
    byId("sweep-result").hidden = !sweep;
    if (sweep) drawMap(turn, sweep);
    if (sweep && started) byId("sweep").scrollIntoView({ block: "nearest" });
    started &&= !sweep;
  };
}
