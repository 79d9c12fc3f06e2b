// Draws the ground and its glow pixel by pixel. Without a graphics card this is quicker than WebGL's triangles.
/** @import { Projection } from "./camera.js" */
/** @import { Ink, Ramp } from "./ink.js" */
/** @import { Light } from "./lights.js" */
import { emphasis } from "../state/readout.js";
import { sample } from "./atlas.js";
import { tableOf } from "./ink.js";

/** @typedef {ReturnType<typeof castGround>} Ground */

const CONTOURS = 12;
/** The share of the highest density at which the land begins. */
const SHORE = 0.035;
const GLOW_RADIUS = 88;
const WEAKEST_GLOW = 1e-5;

/**
 * The point of the map that each pixel shows. Strips of ground are laid from near to far, and each column of the
 * picture keeps its horizon, behind which nothing shows.
 * @param {Projection} view
 * @param {number} sharpness Pixels of the picture for one of the screen.
 */
export function castGround(view, sharpness) {
  const width = Math.max(1, Math.round(view.width * sharpness));
  const height = Math.max(1, Math.round(view.height * sharpness));
  const [xs, ys, zs] = [0, 1, 2].map(() => new Float32Array(width * height));
  const { heights } = view.atlas;
  const rise = view.rise * sharpness;
  const stride = Math.max(1, sharpness);
  const right = view.stepOf(1 / sharpness, 0);
  const back = view.stepOf(0, stride / sharpness);
  const horizon = new Int32Array(width).fill(height);
  const [lastRows, lastZs] = [new Float32Array(width).fill(height + rise + stride), new Float32Array(width)];

  for (let level = height + rise; level >= -stride; level -= stride) {
    const start = view.stepOf((0.5 - width / 2) / sharpness, level / sharpness - view.middle);
    for (let column = 0; column < width; column++) {
      const x = view.camera.x + start.x + right.x * column;
      const y = view.camera.y + start.y + right.y * column;
      const z = sample(heights, x, y);
      const top = level - z * rise;
      let row = horizon[column] - 1;
      for (; row >= top && row >= 0; row--) {
        const nearer = (row - top) / (lastRows[column] - top);
        const i = row * width + column;
        xs[i] = x + back.x * nearer;
        ys[i] = y + back.y * nearer;
        zs[i] = z + (lastZs[column] - z) * nearer;
      }
      horizon[column] = row + 1;
      lastRows[column] = top;
      lastZs[column] = z;
    }
  }
  return { view, sharpness, width, height, xs, ys, zs };
}

/** @type {(ground: Ground, ink: Ink) => ImageData} */
export function paintGround({ view, sharpness, width, height, xs, ys, zs }, { ground, sunlight, contour }) {
  const image = new ImageData(width, height);
  const { data } = image;
  const { shade } = view.atlas;
  const colours = tableOf(ground);
  const { zoom } = view.camera;
  const [contours, sun] = [CONTOURS * (zoom > 2.5 ? 2 : 1), sunlight / Math.max(1, zoom) ** 0.3];
  const lineWidth = Math.max(1, 0.7 * sharpness);
  for (let i = 0; i < zs.length; i++) {
    const z = zs[i];
    if (z < SHORE / 4) continue;
    // A contour line is as wide on a cliff as on a plain, because its distance is measured in pixels.
    const slope = Math.abs(z - zs[i % width ? i - 1 : i]) + Math.abs(z - zs[i >= width ? i - width : i]) + 1e-6;
    const level = z * contours;
    const distance = Math.abs(level - Math.round(level)) / (slope * contours * lineWidth);
    const light = (1 + sun * (sample(shade, xs[i], ys[i]) - 1)) * (1 + contour * Math.max(0, 1 - distance));
    const colour = 3 * ((z * 255) | 0);
    data[4 * i] = colours[colour] * light;
    data[4 * i + 1] = colours[colour + 1] * light;
    data[4 * i + 2] = colours[colour + 2] * light;
    data[4 * i + 3] = Math.max(0.4 * (z / SHORE) ** 2, 0.5 + (z - SHORE) / (slope * lineWidth)) * 255;
  }
  return image;
}

/** @param {number} strength A probability's emphasis. */
export const glowOpacity = (strength) => Math.min(0.94, 1.9 * strength);

/**
 * The probability around each point of the ground, on the same curve as the cloud's sizes.
 * @param {Ground} ground
 * @param {Light[]} lights
 * @param {Ramp} ramp
 * @param {number} stride The glow is soft, so one of its pixels may cover several of the ground's.
 */
export function paintGlow({ view, sharpness, width: fullWidth, height: fullHeight, xs, ys }, lights, ramp, stride) {
  const [width, height] = [Math.ceil(fullWidth / stride), Math.ceil(fullHeight / stride)];
  const sums = new Float32Array(width * height);
  const radius = GLOW_RADIUS / view.camera.zoom ** 0.7;
  const scale = sharpness / stride;
  const [reachX, reachY] = [radius * view.across * scale, (radius * view.into + view.rise) * scale];
  for (const { place, p } of lights) {
    if (!place || p < WEAKEST_GLOW) continue;
    const { x, y } = view.project(place);
    const [left, right] = [Math.max(0, Math.floor(x * scale - reachX)), Math.min(width, x * scale + reachX)];
    const [top, bottom] = [Math.max(0, Math.floor(y * scale - reachY)), Math.min(height, y * scale + reachY)];
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        const i = (row * fullWidth + column) * stride;
        const east = xs[i] - place.x;
        const south = ys[i] - place.y;
        const near = 1 - (east * east + south * south) / (radius * radius);
        if (near <= 0) continue;
        const fourth = near * near * near * near;
        sums[row * width + column] += p * fourth * fourth * fourth;
      }
    }
  }

  const image = new ImageData(width, height);
  const { data } = image;
  const colours = tableOf(ramp);
  for (let i = 0; i < sums.length; i++) {
    if (sums[i] < WEAKEST_GLOW / 10) continue;
    const strength = emphasis(Math.min(1, sums[i]));
    const source = (Math.floor(i / width) * fullWidth + (i % width)) * stride;
    // The slopes stay visible through the light.
    const light = 0.86 + 0.14 * (sample(view.atlas.shade, xs[source], ys[source]) || 1);
    const colour = 3 * ((strength * 255) | 0);
    data[4 * i] = colours[colour] * light;
    data[4 * i + 1] = colours[colour + 1] * light;
    data[4 * i + 2] = colours[colour + 2] * light;
    data[4 * i + 3] = glowOpacity(strength) * 255;
  }
  return image;
}

/** @type {(canvas: HTMLCanvasElement, image: ImageData) => HTMLCanvasElement} */
export function showImage(canvas, image) {
  const { width, height } = image;
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}
