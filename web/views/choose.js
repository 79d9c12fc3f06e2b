// Reads a file's conversation, and first lets the person choose one if it holds several.
/** @import { App } from "../main.js" */
/** @import { ConversationFile, Entry } from "../sources/conversation-file.js" */
import { fieldsToRead } from "../sources/conversation-file.js";
import { byId, fill, h, setText } from "./dom.js";
import { counted } from "./format.js";
import { openDialog } from "./shell.js";

const MOST_ROWS = 100;

/** Returns the function that takes a file. @type {(app: App) => (file: ConversationFile) => void} */
export function conversationChooser({ store, chat }) {
  const dialog = byId("choose", HTMLDialogElement);
  const search = byId("choose-search", HTMLInputElement);

  /** @type {(file: ConversationFile, chosen?: Entry) => void} */
  function read(file, chosen) {
    dialog.close();
    try {
      chat.read(file.name, fieldsToRead(file, chosen));
    } catch (error) {
      store.complain(/** @type {Error} */ (error).message);
    }
  }

  /** @param {ConversationFile} file */
  function list(file) {
    const wanted = search.value.trim().toLowerCase();
    const numbered = file.entries.filter(({ line }) => `${line}` === wanted);
    const found = numbered.length
      ? numbered
      : file.entries.filter(
          ({ title, json }) => !wanted || [title, json].some((text) => text.toLowerCase().includes(wanted)),
        );
    const rows = found
      .slice(0, MOST_ROWS)
      .map((entry) =>
        h(
          "button",
          { className: "choice", onclick: () => read(file, entry) },
          h("span", { dir: "auto" }, entry.title),
          h("small", {}, `line ${entry.line}`),
        ),
      );
    fill(byId("choose-rows"), ...rows);
    const more =
      found.length > MOST_ROWS ? `These are the first ${MOST_ROWS} of ${found.length}. Search for the others.` : "";
    setText(byId("choose-note"), found.length ? more : "No conversation holds that text.");
  }

  return (file) => {
    if (file.entries.length < 2 || store.state.link.stage === "none") return read(file);
    setText(byId("choose-title"), `${counted(file.entries.length, "conversation")} in ${file.name}`);
    setText(byId("choose-again"), `Another conversation of ${file.name}`);
    Object.assign(byId("choose-again"), { hidden: false, onclick: () => openDialog("choose") });
    Object.assign(search, { value: "", oninput: () => list(file) });
    list(file);
    openDialog("choose");
  };
}
