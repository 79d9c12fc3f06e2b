// The questions that hold whatever view is on: the branch through the chosen lenses and vocabulary, and the effect of
// an edited turn. It also says what the model is being asked.
/** @import { View } from "../main.js" */
import { missingEffect, missingReading, rereadings } from "../state/questions.js";
import { byId, setText } from "./dom.js";

const LOOK_AHEAD = 16;

/** @type {View} */
export function standingQuestionsView({ store, asker }) {
  asker.want(function* () {
    const { stop, timeline, lenses, turn } = store;
    for (const optics of lenses) yield missingReading(timeline.stops.slice(stop, stop + LOOK_AHEAD), optics);
    if (turn) yield* rereadings([turn], lenses);
  });
  asker.want(() => [store.turn, store.pair?.edited, store.state.leaf].map((turn) => turn && missingEffect(turn)), {
    background: true,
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
