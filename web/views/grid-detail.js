// Under the grid: the top ten of the chosen cell, its decomposition, and what can be done with a dragged block.
/** @import { App } from "../main.js" */
/** @import { GridRow, Span } from "../state/grid.js" */
import { draftAdding, scopeOf } from "../state/edits.js";
import { holdsTokens, isOnlyHere, topAt } from "../state/grid.js";
import { changes } from "../state/memo.js";
import { missingDecomposition } from "../state/questions.js";
import { chip } from "./chips.js";
import { byId, fill, h, setText } from "./dom.js";
import { absenceLabel, lensLabel, percent, rangeLabel, tokenLabel } from "./format.js";
import { rowLabel } from "./grid-column.js";
import { wordToEdit } from "./inspector.js";

/** @param {Span} span */
function spanLabel({ first, last, layers }) {
  const covered = rangeLabel("position", first.frame.pos ?? first.step, last.frame.pos ?? last.step);
  return layers ? `${covered}, ${rangeLabel("layer", ...layers)}` : covered;
}

/** @type {(app: App) => (row: GridRow) => void} */
export function gridDetailPainter({ store, chat, asker }) {
  /** The row whose cell at the cursor is on show. @type {GridRow | undefined} */
  let shown;
  /** The last block is the model's output, and no lens stands between it and the vocabulary. */
  function lensCell() {
    const { cursor } = store.state;
    const { lensView, layer = null } = shown ?? {};
    return cursor && lensView && layer !== null && layer !== lensView.outputLayer ? { lensView, cursor, layer } : null;
  }
  asker.want(() => {
    const cell = store.view === "grid" && store.state.mode === "paused" && lensCell();
    return cell ? [missingDecomposition(cell.lensView, cell.cursor, cell.layer)] : [];
  });

  function showDecomposition() {
    const cell = lensCell();
    const found = cell?.cursor.turn.answers.decomposition(cell.lensView.lens, cell.cursor.frame.pos, cell.layer);
    const hint = store.hasModel && !cell ? "Click a layer’s cell to see the few words that its state is made of." : "";
    if (!decompositionChanged(found, hint, store.hasModel)) return;
    byId("decomposition").className = store.hasModel || found ? "open" : "";
    if (!found) return fill(byId("decomposition"), h("small", {}, hint));
    const chips = found.parts.map(({ word, token, coefficient }) =>
      chip(word, coefficient.toLocaleString("en", { maximumSignificantDigits: 3 }), {
        title: token,
        onclick: () => store.inspect(token, true),
      }),
    );
    const title = "The share that these words explain, and that as many directions of a random dictionary do";
    const share = `${percent(found.explained)} of the state explained, ${percent(found.random)} at random`;
    fill(
      byId("decomposition"),
      h("p", {}, h("b", {}, "Made of"), " ", h("small", { title }, share)),
      h("div", {}, ...chips),
    );
  }

  byId("every-layer").onclick = () => store.update({ depth: store.state.depth === "all" ? "shown" : "all" });
  byId("edit-span").onclick = () => {
    const { span, session } = store.state;
    if (!span || !session) return;
    const draft = draftAdding(span.first.turn, {
      op: "swap",
      word: wordToEdit(store) ?? "",
      ...scopeOf(session.hello, span),
    });
    store.update({ draft, refusal: null, word: null });
  };

  const [changed, decompositionChanged] = [changes(), changes()];
  return (row) => {
    const isNewRow = row !== shown;
    shown = row;
    // Another row may need another question.
    if (isNewRow) store.update();
    showDecomposition();
    const { cursor, session, depth, span, draft } = store.state;
    if (!session) return;
    const top = cursor && topAt(row, cursor);
    const absence = cursor && !top ? absenceLabel(store, cursor.turn, row.lensView, "This cell") : "";
    byId("edit-span").hidden = !span || !!draft || !chat.canSend || !store.hasModel;
    byId("every-layer").hidden = !session.hello.lenses;
    setText(byId("every-layer"), depth === "all" ? "Fewer layers" : "Read every layer");
    setText(byId("span"), span && !draft ? spanLabel(span) : "");
    if (!changed(row, cursor, top, absence, store.timeline)) return;
    const lens = row.other ? `${lensLabel(session.hello, row.lensView.lens)}, ` : "";
    setText(
      byId("cell-name"),
      cursor ? `After “${tokenLabel(cursor)}”: ${lens}${rowLabel(row)}` : "Send a message to fill the grid.",
    );
    const chips = (top ?? []).map(([word, p]) => {
      const className = cursor && isOnlyHere(row, cursor, word, depth) ? "only" : "";
      return chip(word, percent(p), { className, onclick: () => store.inspect(word, holdsTokens(row)) });
    });
    fill(byId("top-ten"), ...chips, absence && h("p", {}, absence));
  };
}
