// The token that has just gone in, between its neighbours.
/** @import { View } from "../main.js" */
/** @import { Position } from "../state/session.js" */
import { editsOf } from "../state/edits.js";
import { changes } from "../state/memo.js";
import { likelihoodOf } from "../state/messages.js";
import { isExtrapolated } from "../state/readout.js";
import { byId, fill, h, setText } from "./dom.js";
import { editName, finePercent, phaseOf, tokenLabel } from "./format.js";

const NEIGHBOURS = 16;
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

/**
 * The direction in which most of the nearest words are written. A quoted sentence turns the ribbon, and a name does not.
 * @type {(before: Position[], cursor: Position, after: Position[]) => "ltr" | "rtl"}
 */
function directionAround(before, cursor, after) {
  /** @param {Position[]} positions */
  const lettered = (positions) => positions.filter(({ text, template }) => !template && /\p{L}/u.test(text));
  const nearest = [...lettered(before).slice(-2), ...lettered([cursor]), ...lettered(after).slice(0, 2)];
  return nearest.filter(({ text }) => RIGHT_TO_LEFT.test(text)).length > nearest.length / 2 ? "rtl" : "ltr";
}

/** @type {View} */
export function ribbonView({ store, player }) {
  /** @type {(position: Position, i: number, all: Position[]) => HTMLElement} */
  function neighbour(position, i, all) {
    const hidden = position.template && !store.state.showTemplate;
    const { cursor } = store.state;
    const before = all[i - 1] ?? (cursor && cursor.step < position.step ? cursor : position);
    const opensMessage = !before.template && before.frame.message !== position.frame.message;
    const gap = opensMessage
      ? " · "
      : /^\s/.test(position.text) || position.template || all[i - 1]?.template
        ? " "
        : "";
    const onpointerdown = () => player.seek(position);
    return h(
      "span",
      { onpointerdown },
      hidden ? " · " : position.text && gap + tokenLabel(position).replace(/^␣+$/, ""),
    );
  }

  byId("token").onclick = () => {
    const text = store.state.cursor?.text;
    if (text?.trim()) store.inspect(text.replaceAll(" ", "␣").replaceAll("\n", "↵"), true);
  };

  const changed = changes();
  return () => {
    const { cursor, preferences, session } = store.state;
    const { stop, timeline } = store;
    if (!changed(cursor, preferences, timeline, store.lensView)) return;
    byId("stage").className = cursor ? phaseOf(cursor) : "idle";
    if (!cursor || !session) return;
    const { turn, frame } = cursor;
    const before = timeline.stops.slice(Math.max(0, stop - NEIGHBOURS), stop).filter((other) => other.turn === turn);
    const after = timeline.stops
      .slice(stop + 1, stop + NEIGHBOURS)
      .filter((other) => other.turn === turn && (other.reading || !preferences.holdReply));
    byId("tokens").dir = directionAround(before, cursor, after);
    fill(byId("before"), h("span", {}, ...before.map(neighbour)));
    fill(byId("after"), ...after.map(neighbour));
    setText(byId("token"), tokenLabel(cursor));
    byId("token").className = cursor.template ? "template" : "";
    const phase =
      (turn.user.messages && cursor.reading && frame.role) || (frame.prefilled ? "prefilled" : phaseOf(cursor));
    setText(byId("phase"), cursor.template ? `${phase} template` : phase);
    const likelihood = cursor.reading || frame.prefilled || turn.user.messages ? likelihoodOf(cursor) : undefined;

    const edits = editsOf(turn);
    const outside = isExtrapolated(store.lensView, cursor);
    const fitted = `The lens was fitted on positions ${store.lensView.info?.positions?.join(" to ")}`;
    fill(
      byId("position"),
      edits.length > 0 && h("span", { className: "badge edited", title: edits.map(editName).join(", ") }, "edited"),
      likelihood !== undefined &&
        h(
          "span",
          { className: "badge", title: "The probability that the model gave this token" },
          `${finePercent(likelihood)} likely`,
        ),
      frame.pos != null && `position ${frame.pos}`,
      outside && h("span", { className: "badge", title: fitted }, "≈ extrapolated"),
    );
  };
}
