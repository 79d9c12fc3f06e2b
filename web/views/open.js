// Ways in: a picked or dropped file, a demo, or an earlier chat.
/** @import { App, View } from "../main.js" */
/** @import { SavedChat } from "../sources/archive.js" */
import { checkEncoding, conversationFileOf } from "../sources/conversation-file.js";
import { DEMOS } from "../sources/demos.js";
import { embeddedText } from "../sources/embedded.js";
import { readText } from "../sources/file.js";
import { conversationChooser } from "./choose.js";
import { byId, fill, h } from "./dom.js";

/**
 * Buttons that play the demos, wherever the page has them beside it.
 * @param {App} app
 */
export function demoButtons({ recordings }) {
  if (embeddedText() || location.protocol === "file:") return [];
  return DEMOS.map(({ url, title }) =>
    h("button", { className: "choice", onclick: () => recordings.openUrl(url) }, title),
  );
}

/** @type {View} */
export function openView(app) {
  const { store, chat, recordings } = app;
  const dialog = byId("open", HTMLDialogElement);
  const picker = byId("file", HTMLInputElement);

  const offer = conversationChooser(app);

  /** @param {File} file */
  async function openFile(file) {
    const text = await readText(file, file.name);
    const conversations = conversationFileOf(text, file.name);
    if (!conversations) return recordings.openFile(text, file.name);
    await checkEncoding(file);
    offer(conversations);
  }

  /** @param {FileList | null | undefined} files */
  function openFiles(files) {
    dialog.close();
    if (files && files.length > 1) store.complain(`Open one file at a time, not ${files.length} files.`);
    else if (files?.length) openFile(files[0]).catch(({ message }) => store.complain(message));
  }

  /** @param {SavedChat} saved */
  function savedRow({ id, title, hello, updated }) {
    const disabled = store.busy;
    const when = new Date(updated).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const remove = () => confirm(`Delete "${title}" for good?`) && chat.remove(id).then(listSaved);
    return h(
      "p",
      { className: "saved" },
      h(
        "button",
        { className: "choice", disabled, onclick: () => chat.open(id) },
        title,
        h("small", {}, `${hello.model}, ${when}`),
      ),
      h("button", { ariaLabel: `Delete ${title}`, disabled, onclick: remove }, "Delete"),
    );
  }

  async function listSaved() {
    const saved = store.state.link.stage === "none" ? [] : await chat.archive.list().catch(() => []);
    fill(byId("saved"), saved.length > 0 && h("h3", {}, "Chats kept in this browser"), ...saved.map(savedRow));
  }

  const demos = demoButtons(app);
  fill(byId("demos"), demos.length > 0 && h("h3", {}, "Demos"), ...demos);
  dialog.addEventListener("opening", listSaved);
  dialog.addEventListener("close", () => fill(byId("saved")));
  dialog.onclick = ({ target }) => {
    if (target instanceof Element && target.closest(".choice")) dialog.close();
  };
  byId("pick").onclick = () => picker.click();
  picker.onchange = () => {
    openFiles(picker.files);
    picker.value = "";
  };

  /** @type {(event: DragEvent, hovering: boolean) => boolean} */
  function takeDrag(event, hovering) {
    if (!event.dataTransfer?.types.includes("Files")) return false;
    event.preventDefault();
    document.documentElement.classList.toggle("dropping", hovering);
    return true;
  }
  addEventListener("dragover", (event) => takeDrag(event, true));
  addEventListener("dragleave", (event) => takeDrag(event, false));
  addEventListener("drop", (event) => takeDrag(event, false) && openFiles(event.dataTransfer?.files));
}
