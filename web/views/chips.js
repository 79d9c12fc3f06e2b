// Words as small buttons.
/** @import { Store } from "../state/store.js" */
import { h } from "./dom.js";

/** @type {(word: string, note: string, properties: Record<string, unknown>) => HTMLButtonElement} */
export const chip = (word, note, { className = "", ...properties }) =>
  h(
    "button",
    { type: "button", className: `chip ${className}`, ...properties },
    h("b", {}, word),
    note && " ",
    note && h("small", {}, note),
  );

/**
 * Chips that open the inspector. They act on the press, since playback may replace them before a click ends.
 * @type {(store: Store, words: [word: string, note: string][], className?: string) => HTMLElement[]}
 */
export const wordChips = (store, words, className) =>
  words.map(([word, note]) => {
    const inspect = () => store.inspect(word);
    return chip(word, note, { className, onpointerdown: inspect, onclick: inspect });
  });
