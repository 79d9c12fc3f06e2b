// What the stage says while it has no frame to show.
/** @import { View } from "../main.js" */
/** @import { State } from "../state/store.js" */
import { changes } from "../state/memo.js";
import { byId, fill, h } from "./dom.js";

/** @param {State} state */
function content({ link, leaf, running, notice }) {
  if (leaf) return [h("p", {}, running ? "Reading…" : "No frames were recorded here.")];
  if (link.stage === "failed") {
    return [h("h2", {}, "The model is not available"), h("p", { role: "alert" }, link.error)];
  }
  if (link.stage === "loading") {
    const { message = "Connecting", progress = null } = link.status ?? {};
    const bar = h("progress", { ariaLabel: message, ...(progress === null ? {} : { value: progress }) });
    return [h("h2", {}, "Getting the model ready"), bar, h("p", { role: "status" }, message)];
  }
  const title = h("h2", {}, "Watch a language model think");
  const isOpening = link.stage === "none" && notice?.isError === false;
  if (link.stage === "connecting" || link.stage === "lost" || isOpening) return [title];
  if (link.stage === "ready") {
    return [
      title,
      h("p", {}, "Send a message. The words that the model holds at each depth will appear on these rails."),
      link.hello?.chosen && h("small", {}, link.hello.chosen),
    ];
  }
  const pick = h("button", { className: "solid", onclick: () => byId("file").click() }, "Open a session file");
  return [title, h("p", {}, "No model is behind this page. Drop a recorded session here to play it."), pick];
}

/** @type {View} */
export function placeholderView({ store }) {
  const changed = changes();
  return () => {
    const { cursor, link, leaf, running, notice } = store.state;
    if (changed(cursor === null, link, leaf, running, notice)) {
      fill(byId("placeholder"), ...(cursor ? [] : content(store.state)));
    }
  };
}
