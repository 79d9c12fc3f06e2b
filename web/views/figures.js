// The views as figures and tables, under Share.
/** @import { View } from "../main.js" */

/** @type {View} */
export function figuresView() {}
