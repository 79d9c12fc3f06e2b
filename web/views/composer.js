// Writing, sending and stopping a message; the example prompts; and what stands in for them under a recording.
/** @import { View } from "../main.js" */
import { remembered } from "../sources/remembered.js";
import { goingOn, messagesOf } from "../state/conversation.js";
import { editsOf } from "../state/edits.js";
import { examplePrompts, SWAP_EXAMPLE } from "../state/examples.js";
import { changes } from "../state/memo.js";
import { isRawAfter } from "../state/request.js";
import { byId, fill, h, setText } from "./dom.js";
import { editName, progressLabel } from "./format.js";
import { demoButtons } from "./open.js";

/** Safari ends the composition before the key that confirms it, and marks that key only by its code. @param {KeyboardEvent} event */
const isComposing = (event) => event.isComposing || event.keyCode === 229;

/**
 * Enter sends and Shift+Enter breaks the line, unless an input method is using the key.
 * @param {HTMLTextAreaElement} field
 */
export function submitOnEnter(field) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    event.preventDefault();
    field.form?.requestSubmit();
  });
}

/**
 * Keeps what is typed in a field across a reload. Returns the function that takes sent text out of it.
 * @type {(field: HTMLTextAreaElement, name: string) => (sent: string) => void}
 */
function keepDraft(field, name) {
  const draft = remembered("sessionStorage", name, "");
  field.value = draft.get();
  field.oninput = () => draft.set(field.value);
  submitOnEnter(field);
  return (sent) => {
    if (field.value.startsWith(sent)) field.value = field.value.slice(sent.length);
    draft.set(field.value);
  };
}

/** @type {View} */
export function composerView(app) {
  const { store, chat } = app;
  const [field, prefill] = ["message", "prefill"].map((id) => byId(id, HTMLTextAreaElement));
  const [forgetText, forgetPrefill] = [keepDraft(field, "draft"), keepDraft(prefill, "prefill")];
  let isPrefilling = prefill.value !== "";
  byId("prefill-toggle").onclick = () => {
    isPrefilling = !isPrefilling;
    prefill.hidden = !isPrefilling;
    prefill.focus();
    store.update();
  };
  const [branchLabel, cancelBranch] = byId("branch-point").children;
  cancelBranch.addEventListener("click", () => {
    store.update({ branchPoint: null });
    field.focus();
  });
  // Send and Stop take each other's place, so the second click of a double click would undo the first.
  byId("send").onclick = ({ detail }) => detail < 2;
  byId("stop").onclick = ({ detail }) => detail < 2 && chat.stop();
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const text = field.value;
    if (!text.trim()) return field.focus();
    const start = prefill.hidden ? "" : prefill.value;
    const onAccepted = () => {
      forgetText(text);
      forgetPrefill(start);
    };
    if (store.state.source?.kind === "demo" && store.state.link.stage === "ready") chat.show();
    const { branchPoint, leaf } = store.state;
    const { parent, given } = branchPoint
      ? goingOn(branchPoint.turn, branchPoint.count, text)
      : { parent: leaf, given: {} };
    const edits = editsOf(branchPoint?.turn ?? leaf);
    chat.send(text, parent, { edits, given: { ...given, prefill: start || undefined }, onAccepted });
  };

  /** @param {string} text */
  const example = (text) => h("button", { className: "choice", onclick: () => chat.send(text, null) }, text);

  /** @type {(name: string, hasServer: boolean, isWritten: boolean) => void} */
  function showRecording(name, hasServer, isWritten) {
    function copy() {
      const { leaf } = store.state;
      chat.read(`“${name}”`, { messages: messagesOf(leaf), tools: leaf?.user.tools ?? undefined });
    }
    const others = hasServer ? [] : demoButtons(app).filter((button) => button.textContent !== name);
    fill(
      byId("recording"),
      h("p", {}, h("b", {}, name), hasServer ? "" : " is a recording. To chat with a model, run Sublens yourself."),
      hasServer &&
        chat.hasSession &&
        h("button", { className: "solid", onclick: () => chat.show() }, "Back to the chat"),
      isWritten &&
        h("button", { title: "Read it into a new chat, to edit it or go on from it", onclick: copy }, "Copy to a chat"),
      ...others,
    );
  }

  const [examplesChanged, recordingChanged, editsChanged, branchChanged] = [changes(), changes(), changes(), changes()];
  return () => {
    const { link, source, recording, pending, settings, leaf, running, asking, catchingUp, branchPoint } = store.state;
    const raw = !branchPoint && isRawAfter(leaf, settings, link.hello);
    Object.assign(byId("prefill-toggle"), { hidden: raw, ariaExpanded: `${isPrefilling}` });
    prefill.hidden = raw || !isPrefilling;
    byId("branch-point").hidden = !branchPoint;
    if (branchChanged(branchPoint) && branchPoint) {
      setText(branchLabel, `Your message follows message ${branchPoint.count}.`);
      field.focus();
    }
    const hasServer = link.stage !== "none";
    // A message can be written while the demo plays, and sending it leaves the demo.
    const isWarmingUp = source?.kind === "demo";
    byId("composer").hidden = (recording !== null && !isWarmingUp) || !hasServer;
    byId("recording").hidden = recording === null || isWarmingUp;
    byId("examples").hidden = leaf !== null || !chat.canSend;
    byId("stop").hidden = !store.busy;
    Object.assign(byId("send"), { hidden: store.busy, disabled: isWarmingUp ? link.stage !== "ready" : !chat.canSend });
    const lost = link.stage === "lost" ? "The server is not answering. Reconnecting…" : "";
    const silent = link.silent && "The server has stopped answering. This goes on if it comes back.";
    const queued =
      pending &&
      (pending.queued || asking?.question.type === "sweep") &&
      "Waiting: the model is busy with another turn or a sweep.";
    const behind = catchingUp && running?.positions.length === 0 && catchingUp.message + progressLabel(catchingUp);
    setText(byId("waiting"), silent || queued || behind || lost);
    const edits = editsOf(isWarmingUp ? null : leaf);
    if (editsChanged(edits)) {
      const names = edits.map(editName).join(", ");
      setText(byId("in-force"), names && `In force for the next message: ${names}`);
    }
    if (examplesChanged(raw)) {
      field.placeholder = raw ? "Text for the model to continue" : "Ask the model";
      const swap = raw ? [] : [h("h2", {}, "Or change a thought"), example(SWAP_EXAMPLE.prompt)];
      fill(byId("examples"), h("h2", {}, "Try one"), ...examplePrompts(raw).map(example), ...swap);
    }
    const isWritten = hasServer && !!leaf?.user.messages;
    if (recordingChanged(recording, hasServer, chat.hasSession, isWritten) && recording !== null)
      showRecording(recording, hasServer, isWritten);
  };
}
