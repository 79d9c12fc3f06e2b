// The form for one edit. It is not modal, so that its scope can be dragged out on the grid.
/** @import { Hello } from "../generated/protocol" */
/** @import { View } from "../main.js" */
/** @import { Draft } from "../state/edits.js" */
import { hasOwnLayers } from "../state/edits.js";
import { changes } from "../state/memo.js";

import { byId, setText } from "./dom.js";
import { defaultLayers, fieldsOf, missingWord, problemWith, readEdit, writeEdit } from "./edit-fields.js";
import { editName, rangeLabel } from "./format.js";

/** @type {View} */
export function editorView({ store, chat, player }) {
  const form = byId("edit-form", HTMLFormElement);
  const fields = fieldsOf(form);
  /** The draft that the fields already show. @type {Draft | null} */
  let written = null;
  /** An empty word is no fault until somebody tries to run this draft. @type {Draft | null} */
  let tried = null;

  /** @type {(draft: Draft, hello: Hello) => string} */
  const problem = (draft, hello) => (draft === tried && missingWord(fields)) || problemWith(fields, draft, hello);

  function takeFields() {
    const { draft, session } = store.state;
    if (!draft || !session) return;
    written = {
      ...draft,
      edits: draft.edits.with(draft.index, readEdit(fields, session.hello, draft.edits[draft.index])),
    };
    store.update({ draft: written, refusal: null });
  }
  function run() {
    const { draft, session } = store.state;
    tried = draft;
    if (draft && session && !problem(draft, session.hello)) chat.rerun(draft.turn, draft.edits);
  }
  form.oninput = ({ target }) => {
    // Each kind of edit has its own scale of strength.
    if (target === fields.op) fields.strength.value = "";
    takeFields();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    takeFields();
    run();
  };
  form.onkeydown = (event) => {
    if (event.key !== "Escape") return;
    event.preventDefault();
    store.update({ draft: null });
  };
  byId("edit-cancel").onclick = () => store.update({ draft: null });
  byId("edit-on-grid").onclick = () => {
    const { draft, cursor } = store.state;
    store.update({ view: "grid", mode: "paused" });
    if (draft?.turn.positions.length && cursor?.turn !== draft.turn) player.switchBranch(draft.turn);
  };

  const changed = changes();
  return () => {
    const { draft, session, refusal } = store.state;
    if (!draft || !session || !changed(draft, refusal, chat.canSend, store.view)) return;
    const { hello } = session;
    const edit = draft.edits[draft.index];
    const isNew = draft !== written;
    if (isNew) writeEdit(fields, edit);
    written = draft;
    fields.to.disabled = byId("edit-to").hidden = byId("edit-both-ways").hidden = edit.op !== "swap";
    fields.word.hidden = edit.top != null;
    byId("edit-top").hidden = edit.top == null;
    // The name of a vector is only a label, so typing another would change nothing.
    [fields.word.readOnly, fields.to.readOnly] = [!!edit.vector, !!edit.to_vector];
    fields.op.disabled = !!(edit.vector || edit.to_vector);
    fields.low.disabled = fields.high.disabled = hasOwnLayers(edit);
    fields.strength.placeholder = `${hello.strengths?.[edit.op] ?? ""}`;
    [fields.low.placeholder, fields.high.placeholder] = defaultLayers(hello).map(String);
    // A drag on the grid keeps the keyboard there.
    if (isNew && !document.activeElement?.closest("#grid-scroll"))
      (edit.top ? fields.top : edit.word && edit.op === "swap" ? fields.to : fields.word).focus();

    const error = refusal && !refusal.question ? refusal.error : null;
    const others = draft.edits.filter((other) => other !== edit).map(editName);
    const [first, last] = [draft.turn.positions[0], draft.turn.positions.at(-1)].map((position) => position?.frame.pos);
    const where = first == null || last == null ? "" : `This turn is at ${rangeLabel("position", first, last)}.`;
    const hint = store.view === "grid" ? "Drag on the grid to narrow it." : where;
    setText(byId("edit-note"), `${hint}${others.length ? ` It is added to: ${others.join(", ")}.` : ""}`);
    setText(byId("edit-problem"), problem(draft, hello) || (error?.message ?? ""));

    byId("edit-on-grid").hidden = store.view === "grid";
    byId("edit-run", HTMLButtonElement).disabled = !chat.canSend;
  };
}
