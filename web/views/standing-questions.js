// The questions that hold whatever view is on: the branch through the chosen lenses and vocabulary, the watched words
// in both runs of an edited turn, and its effect. It also says what the model is being asked.
/** @import { View } from "../main.js" */
import { missingEffect, missingReading, missingWatch, rereadings } from "../state/questions.js";
import { byId, setText } from "./dom.js";

const LOOK_AHEAD = 16;

/** @type {View} */
export function standingQuestionsView({ store, asker }) {
  asker.want(function* () {
    const { stop, timeline, lenses, turn } = store;
    for (const lensView of lenses) yield missingReading(timeline.stops.slice(stop, stop + LOOK_AHEAD), lensView);
    if (turn) yield* rereadings([turn], lenses);
  });
  const watchedInBoth = () =>
    Object.values(store.pair ?? {}).map((turn) => missingWatch(turn.positions, store.lensView, store.state.pins));
  asker.want(watchedInBoth, { background: true });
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
      why: "Finding out why…",
      decompose: "Decomposing…",
      complete: "Completing…",
      terrain: "",
    };
    setText(byId("working"), asking ? doing[asking.question.type] : "");
  };
}
