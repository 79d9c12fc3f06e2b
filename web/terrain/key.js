// The panel that explains the map and says how good it is.
/** @import { Atlas } from "./atlas.js" */
import { facts, h } from "../views/dom.js";
import { counted } from "../views/format.js";
import { DISTINCTIVE_RATIO, PATH_TOKENS } from "./lights.js";
import { measuresOf } from "./wording.js";

/** @param {Atlas} atlas */
export function keyOf({ terrain, places, placeOf }) {
  const guests = placeOf.size - places.length;
  const made = [
    `${counted(places.length, "word")}, laid out by t-SNE from the model's own embeddings. Height is the density of words.`,
    guests > 0 && `${counted(guests, "rarer word")} and fragments each share the place of the word most like them.`,
    terrain.unplaced > 0 && `The ${counted(terrain.unplaced, "rarest word")} have no place.`,
    "Only nearness means something: long distances and directions do not.",
  ];
  return [
    h("p", {}, made.filter(Boolean).join(" ")),
    h(
      "dl",
      {},
      ...facts([
        ["Related?", measuresOf(terrain).join(" ")],
        ["Glow", "The probability of each layer's top ten English words. The strongest are labelled."],
        ["◆", `Distinctive: it peaks at this layer, at ${DISTINCTIVE_RATIO} times its mean at the others or more.`],
        ["Dashes", `The strongest word through the last ${PATH_TOKENS} tokens, or down the layers of a held token.`],
        ["Mouse", "Drag to pan, scroll to zoom, and drag with Shift or the right button to tilt and turn."],
        ["Touch", "One finger pans. Two pinch, twist, and slide up or down to tilt."],
        ["Keys", "↑ ↓ step a layer and S sweeps. Tab to the map for arrows, Shift with arrows, + - and 0."],
      ]),
    ),
  ];
}
