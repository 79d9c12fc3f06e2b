// A table that is one stop for Tab, and whose cells are chosen with the arrow keys.
import { clamp } from "../state/layout.js";

/** @type {Record<string, [down: number, right: number] | undefined>} */
const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/**
 * An arrow clicks the cell that it reaches. Refill the table inside the returned function, which keeps the place.
 * @type {(table: HTMLTableElement) => (refill: () => void) => void}
 */
export function arrowKeys(table) {
  let [row, column] = [0, 0];
  const cells = () => [...(table.tBodies[0]?.rows ?? [])].map((line) => [...line.querySelectorAll("td")]);

  /** @type {(toRow: number, toColumn: number) => HTMLElement | undefined} */
  function moveTo(toRow, toColumn) {
    const all = cells();
    row = clamp(toRow, 0, all.length - 1);
    column = clamp(toColumn, 0, Math.max(0, all[row].length - 1));
    const current = all[row][column];
    for (const cell of all.flat()) cell.tabIndex = cell === current ? 0 : -1;
    return current;
  }

  table.addEventListener("focusin", ({ target }) => {
    cells().forEach((line, i) => {
      const place = line.indexOf(/** @type {HTMLTableCellElement} */ (target));
      if (place >= 0) moveTo(i, place);
    });
  });
  table.onkeydown = (event) => {
    const step = event.key === "Enter" ? [0, 0] : STEPS[event.key];
    if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const cell = moveTo(row + step[0], column + step[1]);
    cell?.focus();
    cell?.click();
  };
  return (refill) => {
    const hadFocus = table.contains(document.activeElement);
    refill();
    const cell = moveTo(row, column);
    if (hadFocus) cell?.focus();
  };
}
