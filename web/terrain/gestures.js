// Turns the mouse, fingers and keys into moves of the camera.
/** @import { Point } from "./atlas.js" */
/** @import { Move } from "./camera.js" */

const RADIANS_A_PIXEL = 0.006;
const SLOP = 5;
const [KEY_SLIDE, KEY_ANGLE] = [60, 0.15];
export const ZOOM_STEP = 1.5;

/** @type {Record<string, [right: number, down: number] | undefined>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
/** @type {Record<string, number | undefined>} */
const ZOOM_KEYS = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP };

/**
 * Two fingers zoom by spreading, turn by twisting, and tilt by sliding up or down together.
 * @type {(from: Point, to: Point, other: Point) => Move}
 */
function pinch(from, to, other) {
  const [before, after] = [from, to].map(({ x, y }) => ({
    span: Math.max(1, Math.hypot(x - other.x, y - other.y)),
    angle: Math.atan2(y - other.y, x - other.x),
  }));
  return {
    zoom: after.span / before.span,
    about: { x: (to.x + other.x) / 2, y: (to.y + other.y) / 2 },
    turn: after.angle - before.angle,
    tilt: ((from.y - to.y) / 2) * RADIANS_A_PIXEL,
    right: (to.x - from.x) / 2,
  };
}

/**
 * @param {HTMLElement} surface
 * @param {{move: (move: Move) => void, reset: () => void, hover: (at: Point | null) => void, tap: (at: Point) => void}} on
 */
export function bindGestures(surface, on) {
  /** @type {Map<number, Point>} */
  const pressed = new Map();
  let travelled = 0;

  /** @param {MouseEvent} event */
  function pointOf({ clientX, clientY }) {
    const { left, top } = surface.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  surface.onpointerdown = (event) => {
    if (event.target instanceof Element && event.target.closest("button")) return;
    event.preventDefault(); // Without the focus, the arrow keys still step through tokens after a drag.
    surface.setPointerCapture(event.pointerId);
    travelled = pressed.size || event.button ? SLOP : 0;
    pressed.set(event.pointerId, pointOf(event));
  };
  surface.onpointermove = (event) => {
    const [from, to] = [pressed.get(event.pointerId), pointOf(event)];
    if (!from) return on.hover(event.target === surface ? to : null);
    const [right, down] = [to.x - from.x, to.y - from.y];
    const other = [...pressed.values()].find((point) => point !== from);
    pressed.set(event.pointerId, to);
    travelled += Math.hypot(right, down);
    if (other) on.move(pinch(from, to, other));
    else if (event.shiftKey || event.buttons > 1)
      on.move({ turn: -right * RADIANS_A_PIXEL, tilt: -down * RADIANS_A_PIXEL });
    else on.move({ right, down });
  };
  surface.onpointerup = (event) => {
    if (pressed.delete(event.pointerId) && travelled < SLOP) on.tap(pointOf(event));
  };
  surface.onpointercancel = ({ pointerId }) => pressed.delete(pointerId);
  surface.onpointerleave = () => on.hover(null);
  surface.oncontextmenu = (event) => event.preventDefault();
  surface.onwheel = (event) => {
    event.preventDefault();
    // A touchpad's pinch comes as a wheel with the control key, in much smaller steps.
    const rate = event.deltaMode ? 0.06 : event.ctrlKey ? 0.01 : 0.002;
    on.move({ zoom: Math.exp(-event.deltaY * rate), about: pointOf(event) });
  };
  surface.onkeydown = (event) => {
    if (event.target !== surface || event.ctrlKey || event.metaKey || event.altKey) return;
    const [arrow, zoom] = [ARROWS[event.key], ZOOM_KEYS[event.key]];
    if (arrow && event.shiftKey) on.move({ turn: -arrow[0] * KEY_ANGLE, tilt: -arrow[1] * KEY_ANGLE });
    else if (arrow) on.move({ right: -arrow[0] * KEY_SLIDE, down: -arrow[1] * KEY_SLIDE });
    else if (zoom) on.move({ zoom });
    else if (event.key === "0") on.reset();
    else return;
    event.preventDefault();
  };
}
