// Where the map is seen from. The projection is parallel, so a distance is the same size near and far.
/** @import { Atlas, Point } from "./atlas.js" */
import { clamp } from "../state/layout.js";
import { MAP_SIDE, SUMMIT, sample } from "./atlas.js";

/**
 * @typedef {object} Camera
 * @property {number} x The point of the map that is in the middle.
 * @property {number} y
 * @property {number} zoom 1 shows the whole map.
 * @property {number} turn In radians.
 * @property {number} tilt In radians from straight down.
 */
/** @typedef {{width: number, height: number}} Size */

/** @type {Camera} */
export const HOME = { x: MAP_SIDE / 2, y: MAP_SIDE / 2, zoom: 1, turn: 0, tilt: 0.68 };
export const STEEPEST = 1.2;
const ZOOMS = /** @type {const} */ ([0.7, 12]);
/** Room for the land beyond the outermost words, in the map's units. */
const SHORES = 130;
// Mountains are drawn lower from close by, or they would rise out of the picture.
const FLATTENING = 0.5;

export class Projection {
  /** @param {Atlas} atlas @param {Camera} camera @param {Size} size */
  constructor(atlas, camera, { width, height }) {
    this.atlas = atlas;
    this.camera = camera;
    this.width = width;
    this.height = height;
    const tall = (atlas.depth + SHORES) * Math.cos(HOME.tilt);
    /** Pixels for a unit of the map: across the screen, into it, and for the whole height of the highest summit. */
    this.across = camera.zoom * Math.min(width / MAP_SIDE, height / tall);
    this.into = this.across * Math.cos(camera.tilt);
    this.rise = (this.across * Math.sin(camera.tilt) * SUMMIT) / camera.zoom ** FLATTENING;
    /** About how many of the screen's pixels the map covers. */
    this.landArea = Math.min(width, MAP_SIDE * this.across) * Math.min(height, (atlas.depth + SHORES) * this.into);
    /** Where level ground at the camera's point is on the screen. */
    this.middle = height / 2 + 0.25 * this.rise;
    this.cos = Math.cos(camera.turn);
    this.sin = Math.sin(camera.turn);
  }

  /** Where a point of the ground is on the screen. @type {(point: Point) => Point} */
  project({ x, y }) {
    const east = x - this.camera.x;
    const south = y - this.camera.y;
    return {
      x: this.width / 2 + (east * this.cos - south * this.sin) * this.across,
      y: this.middle + (east * this.sin + south * this.cos) * this.into - sample(this.atlas.heights, x, y) * this.rise,
    };
  }

  /** The step on the map that a step on the screen stands for. @type {(right: number, down: number) => Point} */
  stepOf(right, down) {
    const [across, into] = [right / this.across, down / this.into];
    return { x: across * this.cos + into * this.sin, y: into * this.cos - across * this.sin };
  }

  /** @param {Point} point On the screen. */
  shows({ x, y }) {
    return x >= 0 && y >= 0 && x <= this.width && y <= this.height;
  }
}

/**
 * A change of view: a slide in pixels, a zoom factor about a point of the screen, and angles to add.
 * @typedef {{right?: number, down?: number, zoom?: number, about?: Point, turn?: number, tilt?: number}} Move
 */

/** @type {(view: Projection, move: Move) => Camera} */
export function moveCamera(view, { right = 0, down = 0, zoom = 1, about, turn = 0, tilt = 0 }) {
  const { camera } = view;
  const zoomed = clamp(camera.zoom * zoom, ...ZOOMS);
  const pull = 1 - camera.zoom / zoomed;
  const offset = about ? { x: about.x - view.width / 2, y: about.y - view.height / 2 } : { x: 0, y: 0 };
  const step = view.stepOf(offset.x * pull - right, offset.y * pull - down);
  return {
    x: clamp(camera.x + step.x, 0, MAP_SIDE),
    y: clamp(camera.y + step.y, 0, MAP_SIDE),
    zoom: zoomed,
    turn: camera.turn + turn,
    tilt: clamp(camera.tilt + tilt, 0, STEEPEST),
  };
}
