// Writing, sending and stopping a message; the example prompts; and what stands in for them under a recording.
/** @import { View } from "../main.js" */
import { remembered } from "../sources/remembered.js";
import { editsOf } from "../state/edits.js";
import { examplePrompts, SWAP_EXAMPLE } from "../state/examples.js";
import { changes } from "../state/memo.js";
import { isRaw } from "../state/request.js";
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

/** @type {View} */
export function composerView(app) {
  const { store, chat } = app;
  const field = byId("message", HTMLTextAreaElement);
  const draft = remembered("sessionStorage", "draft", "");
  field.value = draft.get();
  field.oninput = () => draft.set(field.value);
  submitOnEnter(field);
  // Send and Stop take each other's place, so the second click of a double click would undo the first.
  byId("send").onclick = ({ detail }) => detail < 2;
  byId("stop").onclick = ({ detail }) => detail < 2 && chat.stop();
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const text = field.value;
    if (!text.trim()) return field.focus();
    const onAccepted = () => {
      if (field.value.startsWith(text)) field.value = field.value.slice(text.length);
      draft.set(field.value);
    };
    if (store.state.source?.kind === "demo" && store.state.link.stage === "ready") chat.show();
    chat.send(text, store.state.leaf, { onAccepted });
  };

  /** @param {string} text */
  const example = (text) => h("button", { className: "choice", onclick: () => chat.send(text, null) }, text);

  /** @type {(name: string, hasServer: boolean) => void} */
  function showRecording(name, hasServer) {
    const others = hasServer ? [] : demoButtons(app).filter((button) => button.textContent !== name);
    fill(
      byId("recording"),
      h("p", {}, h("b", {}, name), hasServer ? "" : " is a recording. To chat with a model, run Sublens yourself."),
      hasServer &&
        chat.hasSession &&
        h("button", { className: "solid", onclick: () => chat.show() }, "Back to the chat"),
      ...others,
    );
  }

  const [examplesChanged, recordingChanged, editsChanged] = [changes(), changes(), changes()];
  return () => {
    const { link, source, recording, pending, settings, leaf, running, asking, catchingUp } = store.state;
    const raw = isRaw(settings, link.hello);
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
      field.placeholder = raw ? "Text for the model to continue" : "Ask the model something";
      const swap = raw ? [] : [h("h2", {}, "Or change a thought"), example(SWAP_EXAMPLE.prompt)];
      fill(byId("examples"), h("h2", {}, "Try one"), ...examplePrompts(raw).map(example), ...swap);
    }
    if (recordingChanged(recording, hasServer, chat.hasSession) && recording !== null)
      showRecording(recording, hasServer);
  };
}
