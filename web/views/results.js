// Choosing among the results that a turn has of one kind.
/** @import { Store } from "../state/store.js" */
import { changes } from "../state/memo.js";
import { fill, h } from "./dom.js";

/**
 * Keeps a select in step with a list, and gives the chosen item. A new result chooses itself.
 * @type {(store: Store, select: HTMLSelectElement) => <T>(results: T[], label: (result: T) => string) => T | undefined}
 */
export function resultPicker(store, select) {
  const changed = changes();
  select.onchange = () => store.update();
  return (results, label) => {
    if (changed(results)) {
      fill(select, ...results.map((result) => h("option", {}, label(result))));
      Object.assign(select, { selectedIndex: results.length - 1, hidden: !results.length });
      select.classList.toggle("single", results.length === 1);
    }
    return results[select.selectedIndex];
  };
}
