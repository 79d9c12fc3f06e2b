// Where an edit matters: its effect on one answer when it is confined to one band of layers at one token.
/** @import { Effect, Sweep } from "../generated/protocol" */
/** @import { App } from "../main.js" */
/** @import { Turn } from "../state/session.js" */
import { momentAt, mostMoved, sweepMap } from "../state/comparison.js";
import { changes } from "../state/memo.js";
import { byId, fill, h, setText } from "./dom.js";
import { finePercent, positionLabel, rangeLabel, tokenLabel } from "./format.js";
import { resultPicker } from "./results.js";

const WEAKEST_NUMBERED = 0.25;

/** @param {number} change */
const signed = (change) => `${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(1)}`;

/** @param {number[]} layers */
const bandLabel = (layers) => rangeLabel("layer", Math.min(...layers), Math.max(...layers));

/** @type {(app: App) => (turn: Turn, effect: Effect | undefined) => void} */
export function sweepPainter({ store, player, asker }) {
  const answer = byId("sweep-answer", HTMLSelectElement);
  const progress = byId("sweep-progress", HTMLProgressElement);
  const pick = resultPicker(store, byId("sweeps", HTMLSelectElement));
  byId("sweep-cancel").onclick = () => asker.cancel("sweep");
  let started = false;

  /** @type {(turn: Turn, sweep: Sweep) => void} */
  function drawMap(turn, sweep) {
    const { rows, reach } = sweepMap(sweep);
    /** @param {number} pos */
    const name = (pos) => {
      const moment = momentAt(turn, pos);
      return moment ? tokenLabel(moment) : `${pos}`;
    };
    const body = rows.map(({ layers, cells }) => {
      const band = layers ? bandLabel(layers) : "its own layers";
      const row = cells.map(({ pos, p, change }) => {
        const share = Math.abs(change) / reach;
        const title = `“${name(pos)}” (position ${pos}), ${band}: ${finePercent(p)}, ${signed(change)} in log-odds`;
        const onclick = () => {
          const moment = momentAt(turn, pos);
          setText(byId("sweep-value"), title);
          if (moment) player.seek(moment);
        };
        const properties = {
          title,
          ariaLabel: title,
          className: change < 0 ? "lost" : "gained",
          style: `--heat: ${share}`,
          onclick,
        };
        return h("td", properties, share >= WEAKEST_NUMBERED && signed(change));
      });
      return h("tr", { className: layers ? "" : "whole" }, h("th", { scope: "row" }, band), ...row);
    });
    const head = h(
      "tr",
      {},
      h("td"),
      ...sweep.positions.map((pos) => h("th", { scope: "col" }, h("span", {}, name(pos)))),
    );
    fill(byId("sweep-map"), h("thead", {}, head), h("tbody", {}, ...body));
    setText(
      byId("sweep-value"),
      `Change in the log-odds of ${sweep.answer.word}, from ${finePercent(sweep.clean)} unedited, with the edit at one token and one band.`,
    );
    fill(byId("sweep-scale"), signed(-reach), h("i"), signed(reach));
  }

  const [effectChanged, sweepChanged] = [changes(), changes()];
  return (turn, effect) => {
    const { asking } = store.state;
    const sweep = pick(turn.answers.sweeps, ({ answer, pos }) => `${answer.word} ${positionLabel(turn, pos)}`);
    const awaited = asker.awaited("sweep") !== undefined;
    if (effectChanged(effect)) {
      fill(
        answer,
        ...(effect?.answers ?? []).map(({ spelling: { word } }) => h("option", { value: word }, `for ${word}`)),
      );
      answer.value = (effect && mostMoved(effect)?.spelling.word) ?? "";
      byId("sweep-start").onclick = () => {
        started = true;
        asker.ask({ type: "sweep", turn: `${turn.user.turn}`, answer: answer.value, pos: effect?.pos });
      };
    }
    byId("sweep-ask").hidden = !store.hasModel || !effect?.answers.length || awaited;
    byId("sweep-busy").hidden = !awaited;
    const done = asking?.question.type === "sweep" ? asking.status?.progress : null;
    if (done == null) progress.removeAttribute("value");
    else progress.value = done;
    setText(
      byId("sweep-note"),
      sweep || store.hasModel ? "" : "Where it matters: no sweep was recorded here, and there is no model to ask.",
    );
    if (!sweepChanged(sweep)) return;
    byId("sweep-result").hidden = !sweep;
    if (sweep) drawMap(turn, sweep);
    if (sweep && started) byId("sweep").scrollIntoView({ block: "nearest" });
    started &&= !sweep;
  };
}
