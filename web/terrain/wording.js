// What the page and a figure both say about the terrain.
/** @import { Hello, Measure, Terrain } from "../generated/protocol" */
/** @import { Scene } from "./lights.js" */
import { counted, percent } from "../views/format.js";

/** @type {(hello: Hello, layer: number | null) => string} */
export function layerName({ n_layers }, layer) {
  return layer === null ? "all layers" : layer === n_layers - 1 ? "the output" : `layer ${layer}`;
}

/** @param {Measure} measure */
const againstChance = ({ share, chance }) => `${share ? percent(share) : "0%"} (chance: ${percent(chance)})`;

/**
 * Whether neighbours on the map are related, in a sentence for each measure.
 * @param {Terrain} terrain
 */
export function measuresOf({ related, kept }) {
  const faithful = `Of a word's ${kept.neighbours} nearest by embedding, ${againstChance(kept)} are among its ${kept.neighbours} nearest on the map.`;
  if (!related) return [faithful];
  const listed = `Among ${counted(related.words, "listed word")} such as colours and countries`;
  return [
    `${listed}, ${againstChance(related)} of a word's ${related.neighbours} nearest on the map are of its own kind.`,
    faithful,
  ];
}

/**
 * What a scene that has lights leaves out.
 * @param {Scene} scene
 */
export function gapsOf({ lights = [], whole }) {
  const unplaced = lights.filter(({ place }) => !place).map(({ word }) => word);
  return [
    ...(whole ? [] : ["Only this token's strongest words were recorded."]),
    ...(unplaced.length
      ? [`Not on the map: ${unplaced.slice(0, 3).join(", ")}${unplaced.length > 3 ? "…" : "."}`]
      : []),
  ];
}
