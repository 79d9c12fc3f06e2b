// Shortcuts, and their list in the guide.
/** @import { App, View } from "../main.js" */
import { VIEWS } from "../state/view-state.js";
import { byId, facts, fill } from "./dom.js";
import { openDialog, switchTheme } from "./shell.js";

/**
 * @param {App} app
 * @returns {[keys: string, does: string, actions: Record<string, () => void>][]}
 */
function shortcuts({ store, player, chat }) {
  /** @param {"unspokenOnly" | "showTemplate" | "zoomed"} name */
  const flip = (name) => () => store.update({ [name]: !store.state[name] });
  function write() {
    store.update({ panel: "chat", presenting: false });
    requestAnimationFrame(() => byId("message").focus());
  }
  function watch() {
    store.update({ view: "paths" });
    requestAnimationFrame(() => byId("watch-word").focus());
  }
  function backOut() {
    if (store.state.draft) store.update({ draft: null });
    else if (store.state.span) store.update({ span: null });
    else if (store.state.word !== null) store.update({ word: null });
    else if (store.state.presenting) store.update({ presenting: false });
    else chat.stop();
  }
  return [
    ["Space", "Play or pause", { " ": () => player.toggle() }],
    ["← →", "Step a token", { ArrowLeft: () => player.step(-1), ArrowRight: () => player.step(1) }],
    ["[ ]", "Step a turn", { "[": () => player.stepChapter(-1), "]": () => player.stepChapter(1) }],
    ["Home End", "First or last token", { Home: () => player.seekStop(0), End: () => player.seekStop(Infinity) }],
    ["- +", "Slower or faster", { "-": () => player.changeSpeed(-1), "+": () => player.changeSpeed(1) }],
    ["1 to 6", "Switch the view", Object.fromEntries(VIEWS.map((view, i) => [i + 1, () => store.update({ view })]))],
    ["W", "Watch a word", { w: watch }],
    ["L", "Live", { l: () => player.goLive() }],
    ["U", "Unspoken only", { u: flip("unspokenOnly") }],
    ["T", "Template tokens", { t: flip("showTemplate") }],
    ["Z", "Zoom the timeline", { z: flip("zoomed") }],
    ["P", "Presenter mode", { p: () => store.update({ presenting: !store.state.presenting }) }],
    ["D", "Dark or light", { d: () => switchTheme(store) }],
    ["/", "Write a message", { "/": write }],
    ["Esc", "Leave, close or stop", { Escape: backOut }],
    ["?", "This guide", { "?": () => openDialog("help") }],
  ];
}

/** @type {View} */
export function keyboardView(app) {
  const table = shortcuts(app);
  const actions = new Map(table.flatMap((row) => Object.entries(row[2])));
  byId("help").addEventListener("opening", () =>
    fill(byId("shortcuts"), ...facts(table.map(([keys, does]) => [keys, does]))),
  );

  // After a click, Space should play rather than press that control again. After Tab, it should press.
  let tabbed = false;
  addEventListener("pointerdown", () => {
    tabbed = false;
  });
  addEventListener("keydown", (event) => {
    const { key, ctrlKey, metaKey, altKey } = event;
    const target = /** @type {HTMLElement} */ (event.target);
    if (key === "Tab") tabbed = true;
    if (ctrlKey || metaKey || altKey || event.defaultPrevented || document.querySelector("dialog[open]")) return;
    if (target.matches("textarea, input:not([type=checkbox], [type=range])") || (tabbed && target.matches("select"))) {
      if (key === "Escape") target.blur();
      return;
    }
    if (key === " " && tabbed && target.matches("button, input[type=checkbox]")) return;
    const action = actions.get(key.length === 1 ? key.toLowerCase().replace("=", "+") : key);
    if (!action) return;
    event.preventDefault();
    action();
  });
}
