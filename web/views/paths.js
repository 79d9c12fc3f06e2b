// The watched words through the layers of one token and through the tokens of its turn.
/** @import { View } from "../main.js" */
/** @import { Path, Point } from "../state/paths.js" */
/** @import { Session } from "../state/session.js" */
/** @import { Series } from "./chart.js" */
import { nameOf } from "../state/concepts.js";
import { changes } from "../state/memo.js";
import { missingWatch } from "../state/questions.js";
import { spellingOf } from "../state/selection.js";
import { drawChart, plotArea } from "./chart.js";
import { byId, fill, h, setPressed, setText, watchSize } from "./dom.js";
import { absenceLabel, lensLabel, spellingLabel, tokenLabel } from "./format.js";
import { atLayer, layerChart, onToken, readingOf, tokenChart, unscaledNote } from "./path-charts.js";
import { pinsView } from "./pins.js";

/** @type {(path: Path, where: (point: Point) => string, onChoose?: (point: Point) => void) => HTMLElement} */
function landmarks({ ignition, peak }, where, onChoose) {
  if (!peak) return h("td", {}, "not recorded");
  /** @param {Point} point */
  const place = (point) => (onChoose ? h("button", { onclick: () => onChoose(point) }, where(point)) : where(point));
  const ignites = ignition ? ["ignites ", place(ignition)] : ["does not ignite"];
  return h(
    "td",
    {},
    h("div", {}, ...ignites),
    h("div", {}, "peaks ", place(peak), " ", h("small", {}, readingOf(peak))),
  );
}

/** @type {(session: Session, series: Series, twoLenses: boolean) => HTMLElement} */
function nameCell(session, { word, index, lensView, dashed }, twoLenses) {
  const spelling = !dashed && spellingOf(session, word);
  const lens = twoLenses && h("span", {}, ` ${lensLabel(session.hello, lensView.lens)}`);
  const parts = [h("b", {}, nameOf(word)), lens, spelling && h("small", {}, spellingLabel(spelling))];
  return h("th", { scope: "row", className: `series-${index}` }, ...parts);
}

/** @type {View} */
export function pathsView(app) {
  const { store, player, asker } = app;
  const renderPins = pinsView(app);
  const [byLayer, byToken] = [byId("by-layer"), byId("by-token")];
  // The two charts are the same size.
  const size = watchSize(/** @type {HTMLElement} */ (byLayer.parentElement), () => store.update());
  const measures = [...byId("measure").querySelectorAll("button")];
  for (const button of measures) button.onclick = () => store.update({ measure: /** @type {any} */ (button.value) });
  const everyLayer = byId("paths-depth", HTMLInputElement);
  everyLayer.onchange = () => store.update({ depth: everyLayer.checked ? "all" : "shown" });
  byToken.onclick = ({ clientX }) => {
    if (!store.state.cursor) return;
    const { onAxis, series } = tokenChart(store, store.state.cursor);
    const { left, right } = plotArea(size, series);
    const position =
      onAxis[Math.floor(((clientX - byToken.getBoundingClientRect().left - left) / (right - left)) * onAxis.length)];
    if (position) player.seek(position);
  };

  asker.want(function* () {
    const { pins, depth, cursor } = store.state;
    if (store.view !== "paths" || !cursor || !pins.length) return;
    const { positions } = cursor.turn;
    if (depth === "all") for (const lensView of store.lenses) yield missingWatch([cursor], lensView, pins, depth);
    for (const lensView of store.lenses) yield missingWatch(positions, lensView, pins, depth);
  });

  function note() {
    const { cursor, pins } = store.state;
    if (!pins.length)
      return "Type a word, a phrase, or a set such as pets={dog, guinea pig}, to see its exact rank at every layer and token.";
    if (!cursor) return "These words will be watched in the next turn.";
    for (const lensView of store.lenses) {
      const missing = pins.filter((word) => !lensView.track(cursor, word));
      if (missing.length) return absenceLabel(store, cursor.turn, lensView, missing.map(nameOf).join(", "));
    }
    const coarse =
      store.state.depth === "all" &&
      store.lenses.find((lensView) => pins.some((word) => !lensView.track(cursor, word, "all")));
    return coarse
      ? absenceLabel(store, cursor.turn, coarse, "The layers in between")
      : unscaledNote(layerChart(store, cursor));
  }

  const changed = changes();
  return () => {
    const { session, cursor, pins, depth, measure } = store.state;
    const { lensView, beside, timeline, lenses } = store;
    renderPins?.();
    setText(byId("paths-note"), note());
    byId("paths-body").hidden = !cursor || !pins.length;
    if (!changed(cursor, pins, depth, measure, lensView, beside, timeline, store.revealed, size.width, size.height))
      return;
    everyLayer.checked = depth === "all";
    for (const button of measures) setPressed(button, button.value === measure);
    // The charts have no size until the browser has laid them out.
    if (!session || !cursor || !pins.length || !size.height) return;

    const [layers, tokens] = [layerChart(store, cursor), tokenChart(store, cursor)];
    fill(byLayer, ...drawChart(size, layers));
    fill(byToken, ...drawChart(size, tokens));
    setText(byId("by-layer-title"), `Through the layers, after “${tokenLabel(cursor)}”`);
    const keys = lenses.map(({ lens }, side) =>
      h(
        "span",
        { className: "key" },
        h("i", { className: side ? "line dashed" : "line" }),
        lensLabel(session.hello, lens),
      ),
    );
    fill(byId("line-keys"), ...(beside ? keys : []));
    const rows = layers.series.map((series, i) => {
      const inTurn = landmarks(tokens.series[i].path, onToken, ({ position }) => player.seek(position));
      return h("tr", {}, nameCell(session, series, beside !== null), landmarks(series.path, atLayer), inTurn);
    });
    fill(byId("landmarks"), ...rows);
  };
}
