// The endpoint's conversations: a bar that offers the newest, their list, and the rule for showing one unasked.
/** @import { ConversationInfo } from "../generated/protocol" */
/** @import { View } from "../main.js" */
import { conversationTitle } from "../sources/endpoint.js";
import { changes } from "../state/memo.js";
import { arrange, byId, fill, h, setText } from "./dom.js";
import { counted } from "./format.js";

/** @param {ConversationInfo} info */
function summaryOf({ running, turns, updated, problem }) {
  const when = new Date(updated * 1000).toLocaleTimeString([], { timeStyle: "short" });
  return [running ? "replying now" : when, counted(turns, "turn"), problem].filter(Boolean).join(" · ");
}

/** @type {View} */
export function conversationsView({ store, endpoint }) {
  const dialog = byId("conversations", HTMLDialogElement);
  /** Someone who went from these conversations to anything else is not brought back. */
  let hasLeft = false;
  let wasShown = false;
  /** A conversation that was chosen from the list stays on show, however busy the others are. */
  let isChosen = false;
  /** @type {Map<string, HTMLButtonElement>} */
  const rows = new Map();

  /** Whether another conversation may take the stage without interrupting anything. */
  function isIdle() {
    const { source, session, mode, word, streaming } = store.state;
    if (document.querySelector("dialog[open]")) return false;
    if (source?.kind === "endpoint") return !isChosen && mode === "live" && word === null && !streaming;
    const isWriting = [...byId("composer").querySelectorAll("textarea")].some(({ value }) => value);
    return source?.kind === "chat" && !session?.turns.length && !store.busy && !isWriting && !hasLeft;
  }

  const listChanged = changes();
  store.subscribe(() => {
    const { conversations, source } = store.state;
    hasLeft ||= wasShown && source?.kind !== "endpoint";
    wasShown = source?.kind === "endpoint";
    if (!listChanged(conversations) || !conversations?.length) return;
    const isReplying = conversations.some(({ id, running }) => running && id === source?.id);
    const next = conversations.find(({ running }) => running) ?? conversations[0];
    if (next.id !== source?.id && !isReplying && isIdle()) endpoint.open(next.id);
  });

  /** @type {(id: string, stays: boolean) => void} */
  function choose(id, stays) {
    isChosen = stays;
    endpoint.open(id);
  }

  /** Rows are kept, so that a change in the list does not take the keyboard's place. @param {ConversationInfo} info */
  function row(info) {
    const onclick = () => {
      dialog.close();
      choose(info.id, true);
    };
    const button = rows.get(info.id) ?? h("button", { className: "choice", onclick });
    rows.set(info.id, button);
    button.ariaCurrent = `${info.id === store.state.source?.id}`;
    button.classList.toggle("replying-now", info.running);
    fill(button, h("span", { dir: "auto" }, conversationTitle(info)), h("small", {}, summaryOf(info)));
    return button;
  }
  const showList = () => arrange(byId("conversation-rows"), (store.state.conversations ?? []).map(row));
  dialog.addEventListener("opening", showList);

  const changed = changes();
  return () => {
    const { conversations, source } = store.state;
    if (!changed(conversations, source)) return;
    if (dialog.open) showList();
    byId("endpoint").hidden = !conversations;
    if (!conversations) return;
    const [newest] = conversations;
    const offered = newest && newest.id !== source?.id ? newest : undefined;
    const problem = conversations.find((info) => info.problem)?.problem;
    const waiting = `Waiting for a client at ${new URL("v1", location.href)}`;
    const state = !newest ? waiting : offered ? "" : newest.running ? "A reply is being written" : "Up to date";
    byId("endpoint").classList.toggle(
      "replying-now",
      conversations.some(({ running }) => running),
    );
    setText(byId("endpoint-state"), problem ?? state);
    byId("endpoint-state").className = problem ? "failure" : "";
    setText(byId("endpoint-newest"), offered ? `Watch “${conversationTitle(offered)}”` : "");
    Object.assign(byId("endpoint-newest"), { hidden: !offered, onclick: () => offered && choose(offered.id, false) });
    setText(byId("endpoint-list"), counted(conversations.length, "conversation"));
    byId("endpoint-list").hidden = !newest;
  };
}
