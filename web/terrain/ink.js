// The map's colours. A ramp is evenly spaced stops from its low end to its high one.

/** @typedef {number[][]} Ramp */
/** @typedef {typeof DAY} Ink */

export const DAY = {
  ground: [
    [222, 226, 222],
    [214, 217, 206],
    [218, 214, 199],
    [233, 228, 217],
    [250, 248, 244],
  ],
  /** How much the sun and the contour lines change a pixel's brightness. */
  sunlight: 0.24,
  contour: -0.09,
  /** @type {Record<"reading" | "replying", Ramp>} */
  glow: {
    reading: [
      [255, 196, 84],
      [255, 158, 44],
      [240, 104, 20],
      [196, 48, 16],
    ],
    replying: [
      [120, 200, 255],
      [66, 160, 250],
      [36, 108, 232],
      [32, 52, 184],
    ],
  },
  text: "#1c2130",
  muted: "#4c5260",
  distinctive: "#0b6236",
  halo: "#f6f4ee",
};

/** @type {Ink} */
export const NIGHT = {
  ground: [
    [24, 32, 47],
    [45, 56, 73],
    [76, 87, 104],
    [124, 133, 148],
    [192, 198, 208],
  ],
  sunlight: 0.55,
  contour: 0.2,
  glow: {
    reading: [
      [190, 80, 20],
      [248, 142, 36],
      [255, 200, 100],
      [255, 246, 214],
    ],
    replying: [
      [24, 104, 240],
      [50, 164, 255],
      [130, 220, 255],
      [234, 252, 255],
    ],
  },
  text: "#f4f7fc",
  muted: "#c3ccdc",
  distinctive: "#8ff0bb",
  halo: "#0d1320",
};

/**
 * 256 colours along a ramp, as red, green and blue in turn.
 * @param {Ramp} ramp
 */
export function tableOf(ramp) {
  return Float32Array.from({ length: 256 * 3 }, (_, i) => {
    const along = (Math.floor(i / 3) / 256) * (ramp.length - 1);
    const [low, high] = [ramp[Math.floor(along)][i % 3], ramp[Math.floor(along) + 1][i % 3]];
    return low + (high - low) * (along % 1);
  });
}
