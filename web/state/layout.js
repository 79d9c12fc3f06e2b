// Places words on their rails so that none overlaps another or leaves the stage.

/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const GAP = 10;

/** @type {(a: Box, b: Box) => boolean} */
export function collide(a, b) {
  return a.x < b.x + b.width + GAP && b.x < a.x + a.width + GAP && a.y < b.y + b.height && b.y < a.y + a.height;
}

/**
 * The box moved along its rail to the nearest free place, or null if the rail is full.
 * @type {(wanted: Box, taken: Box[], left: number, right: number) => Box | null}
 */
export function place(wanted, taken, left, right) {
  const last = right - wanted.width;
  const beside = taken.flatMap((box) => [box.x - GAP - wanted.width, box.x + box.width + GAP]);
  const free = [Math.max(left, Math.min(wanted.x, last)), ...beside]
    .filter((x) => x >= left && x <= last)
    .sort((a, b) => Math.abs(a - wanted.x) - Math.abs(b - wanted.x))
    .find((x) => !taken.some((box) => collide({ ...wanted, x }, box)));
  return free === undefined ? null : { ...wanted, x: free };
}

/**
 * From 0 to 1. A word always heads for the same place, so the eye finds it again and a seek needs no history.
 * @param {string} word
 */
export function homeOf(word) {
  let hash = 2166136261;
  for (let i = 0; i < word.length; i++) hash = Math.imul(hash ^ word.charCodeAt(i), 16777619);
  return (Math.imul(hash ^ (hash >>> 15), 2246822507) >>> 0) / 2 ** 32;
}

/**
 * The height of each rail. They spread out with depth, because the late layers hold the most and the largest words.
 * @type {(count: number, top: number, bottom: number) => number[]}
 */
export function railHeights(count, top, bottom) {
  return Array.from({ length: count }, (_, i) => {
    const depth = count > 1 ? i / (count - 1) : 0.5;
    return Math.round(top + (bottom - top) * depth * (0.62 + 0.38 * depth));
  });
}

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
