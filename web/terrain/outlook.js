// How the terrain is being looked at. Its figure is drawn from the same outlook.
/** @import { Camera } from "./camera.js" */
import { membersOf } from "../state/concepts.js";
import { wordOfToken } from "../state/vocabulary.js";
import { HOME } from "./camera.js";

/** @type {{camera: Camera}} It is not in the store, since every other view would be redrawn as it moves. */
export const outlook = { camera: HOME };

/**
 * The inspected word and the watched ones, as the map spells them.
 * @param {import("../state/store.js").Store} store
 */
export const chosenWords = ({ state: { word, pins } }) =>
  [...(word === null ? [] : [word]), ...pins].flatMap(membersOf).map(wordOfToken);
