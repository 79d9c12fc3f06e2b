// Plays a demo while the server downloads its model and fits its lens, and then leads to the person's own chat.
/** @import { View } from "../main.js" */
import { changes } from "../state/memo.js";
import { spellView } from "../state/view-state.js";
import { byId, fill, h, setText } from "./dom.js";
import { linkLabel, progressLabel } from "./format.js";

/** A server that is ready sooner than this shows no demo. */
const PATIENCE_MS = 3000;

/** @type {View} */
export function warmUpView({ store, player, chat, recordings }) {
  const progress = byId("warm-up-progress", HTMLProgressElement);

  /** The view that the demo opened with. @type {string | undefined} */
  let opening;

  const isWaiting = () => store.state.link.stage === "loading" && !store.state.session;
  function choices() {
    const { state } = store;
    return state.session ? spellView(state.session, { ...state, cursor: null }) : undefined;
  }
  /** Whether the person has paused the demo, opened something in it, or changed its view. */
  const isStudying = () =>
    (store.state.mode === "paused" && !player.isResting) ||
    choices() !== opening ||
    !!document.querySelector("dialog[open]");

  async function play() {
    if (await recordings.openWhile(isWaiting)) opening = choices();
  }

  const [waitingChanged, readyChanged] = [changes(), changes()];
  store.subscribe(() => {
    const { link, source } = store.state;
    const isReady = link.stage === "ready" && chat.hasSession;
    if (waitingChanged(isWaiting()) && isWaiting()) setTimeout(play, PATIENCE_MS);
    if (readyChanged(isReady) && isReady && source?.kind === "demo" && !isStudying()) chat.show();
  });
  byId("warm-up-done").onclick = () => {
    chat.show();
    store.update({ panel: "chat" });
    byId("message").focus();
  };

  const changed = changes();
  return () => {
    const { link, source, recording } = store.state;
    if (!changed(link, source, recording)) return;
    const isReady = link.stage === "ready";
    byId("warm-up").hidden = source?.kind !== "demo" && (recording === null || link.stage !== "loading");
    if (byId("warm-up").hidden) return setText(byId("warm-up-status"), "");
    byId("warm-up-done").hidden = !isReady;
    progress.hidden = link.stage !== "loading";
    fill(byId("warm-up-what"), h("span", { className: "badge" }, "Recording"), " ", h("b", {}, recording));
    const status = link.status ?? null;
    const step = `Getting your model ready: ${status?.message ?? "connecting"}`;
    const other = isReady ? "Your model is ready." : (link.error ?? linkLabel(link));
    setText(byId("warm-up-status"), link.stage === "loading" ? step + progressLabel(status) : other);
    byId("warm-up").classList.toggle("error", link.stage === "failed");
    progress.ariaLabel = status?.message ?? "Loading";
    if (status?.progress == null) progress.removeAttribute("value");
    else progress.value = status.progress;
  };
}
