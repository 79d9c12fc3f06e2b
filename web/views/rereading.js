// Has the branch read again when the lens or vocabulary is not its own, and says what the model is being asked.
/** @import { View } from "../main.js" */
import { missingReading, rereadings } from "../state/questions.js";
import { byId, setText } from "./dom.js";

const LOOK_AHEAD = 16;

/** @type {View} */
export function rereadingView({ store, asker }) {
  asker.want(function* () {
    const { stop, timeline, lenses, turn } = store;
    for (const optics of lenses) yield missingReading(timeline.stops.slice(stop, stop + LOOK_AHEAD), optics);
    if (turn) yield* rereadings([turn], lenses);
  });
  asker.want(() => rereadings(store.timeline.chapters.map(({ turn }) => turn).reverse(), store.lenses), {
    background: true,
  });

  return () => {
    const { asking } = store.state;
    const doing = {
      read: "Reading again…",
      watch: "Watching…",
      effect: "Running controls…",
      sweep: "Sweeping…",
      terrain: "",
    };
    setText(byId("working"), asking ? doing[asking.question.type] : "");
  };
}
