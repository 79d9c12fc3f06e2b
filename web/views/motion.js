// When things on the stage may move.
/** @import { State } from "../state/store.js" */

export const stillness = matchMedia("(prefers-reduced-motion: reduce)");

/**
 * No motion where it would be too quick to see, or would take cores from a model that is using them.
 * @param {State} state
 */
export const mayAnimate = ({ speed, running, session }) =>
  !stillness.matches && speed < 4 && !(running && session?.hello.device === "cpu");
