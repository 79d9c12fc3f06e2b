// The model's map of words, lit by the readout.
/** @import { View } from "../main.js" */

/** @type {View} */
export function terrainView() {}
