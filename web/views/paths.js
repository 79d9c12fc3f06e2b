// The watched words through the layers of one token and through the tokens of its turn.
/** @import { View } from "../main.js" */
/** @import { Optics } from "../state/optics.js" */
/** @import { Path, Point } from "../state/paths.js" */
/** @import { Moment, Turn } from "../state/session.js" */
/** @import { Store } from "../state/store.js" */
/** @import { Series } from "./chart.js" */
import { changes, memo } from "../state/memo.js";
import { throughLayers, throughTokens } from "../state/paths.js";
import { missingWatch } from "../state/questions.js";
import { spellingOf } from "../state/selection.js";
import { axisAround } from "../state/timeline.js";
import { drawChart, MARGIN } from "./chart.js";
import { byId, fill, h, setPressed, setText, watchSize } from "./dom.js";
import { absenceLabel, finePercent, lensLabel, rankLabel, spellingLabel, tokenLabel } from "./format.js";

const MOST_TOKENS = 240;

/** @type {(store: Store, pathOf: (optics: Optics, word: string) => Path) => (Series & {optics: Optics})[]} */
const seriesOf = ({ state, lenses }, pathOf) =>
  state.pins.flatMap((word, index) =>
    lenses.map((optics, side) => ({ word, index, optics, dashed: side > 0, path: pathOf(optics, word) })),
  );

/** @param {Point} point */
const reading = ({ p, rank }) => `${finePercent(p)}, ${rankLabel(rank)}`;
/** @param {Point} point */
const atLayer = ({ layer }) => `at layer ${layer}`;
/** @param {Point} point */
const onToken = ({ moment }) => `on “${tokenLabel(moment)}”`;

/** @type {(path: Path, where: (point: Point) => string, onChoose?: (point: Point) => void) => HTMLElement} */
function landmarks({ ignition, peak }, where, onChoose) {
  if (!peak) return h("td", {}, "not recorded");
  /** @param {Point} point */
  const place = (point) => (onChoose ? h("button", { onclick: () => onChoose(point) }, where(point)) : where(point));
  const ignites = ignition ? ["ignites ", place(ignition)] : ["does not ignite"];
  return h("td", {}, h("div", {}, ...ignites), h("div", {}, "peaks ", place(peak), " ", h("small", {}, reading(peak))));
}

/** @type {View} */
export function pathsView({ store, player, asker }) {
  const [byLayer, byToken] = [byId("by-layer"), byId("by-token")];
  const sizes = [byLayer, byToken].map(({ parentElement }) =>
    watchSize(/** @type {HTMLElement} */ (parentElement), () => store.update()),
  );
  const measures = [...byId("measure").querySelectorAll("button")];
  for (const button of measures) button.onclick = () => store.update({ measure: button.value === "p" ? "p" : "rank" });
  const everyLayer = byId("paths-depth", HTMLInputElement);
  everyLayer.onchange = () => store.update({ depth: everyLayer.checked ? "all" : "shown" });
  /** The tokens on the lower chart's axis. @type {Moment[]} */
  let onAxis = [];
  byToken.onclick = ({ clientX }) => {
    const at =
      (clientX - byToken.getBoundingClientRect().left - MARGIN.left) / (sizes[1].width - MARGIN.left - MARGIN.right);
    const moment = onAxis[Math.floor(at * onAxis.length)];
    if (moment) player.seek(moment);
  };

  asker.want(function* () {
    const { pins, depth, cursor } = store.state;
    if (store.view !== "paths" || !cursor || !pins.length) return;
    const { moments } = cursor.turn;
    if (depth === "all") for (const optics of store.lenses) yield missingWatch([cursor], optics, pins, depth);
    for (const optics of store.lenses) yield missingWatch(moments, optics, pins);
    if (depth === "all") for (const optics of store.lenses) yield missingWatch(moments, optics, pins, depth);
  });

  const turnPaths = memo((/** @type {Turn} */ turn, /** @type {unknown[]} */ ..._inputs) => {
    const moments = store.timeline.stops.filter((moment) => moment.turn === turn);
    return {
      moments,
      series: seriesOf(store, (optics, word) => throughTokens(optics, moments, word, store.state.depth)),
    };
  });

  /** @type {(series: Series[], lastLayer: number) => void} */
  function drawLayers(series, lastLayer) {
    const layers = [...new Set(series.flatMap(({ path }) => path.points.map(({ layer }) => layer)))];
    const chart = {
      series,
      measure: store.state.measure,
      place: (/** @type {Point} */ { layer }) => layer / lastLayer,
      ticks: layers.map((layer) => ({ at: layer / lastLayer, label: `${layer}` })),
      describe: (/** @type {Point} */ point) => `${atLayer(point)}: ${reading(point)}`,
    };
    fill(byLayer, ...drawChart(sizes[0], chart));
  }

  /** @type {(series: Series[], moments: Moment[], cursor: Moment) => void} */
  function drawTokens(series, moments, cursor) {
    const { first, count } = axisAround(moments.length, moments.indexOf(cursor), MOST_TOKENS);
    onAxis = moments.slice(first, first + count);
    const places = new Map(onAxis.map((moment, i) => [moment, (i + 0.5) / count]));
    const notable = series.flatMap(({ path }) => [path.ignition?.moment, path.peak?.moment]);
    const labelled = [cursor, ...notable, ...onAxis].flatMap((moment) =>
      moment && places.has(moment) ? [moment] : [],
    );
    const chart = {
      series,
      measure: store.state.measure,
      place: (/** @type {Point} */ { moment }) => places.get(moment) ?? -1,
      ticks: labelled.map((moment) => ({ at: places.get(moment) ?? 0, label: tokenLabel(moment).slice(0, 12) })),
      describe: (/** @type {Point} */ point) => `${onToken(point)}: ${reading(point)}`,
      cursor: places.get(cursor),
    };
    fill(byToken, ...drawChart(sizes[1], chart));
  }

  const changed = changes();
  return () => {
    if (store.view !== "paths") return;
    const { session, cursor, pins, depth, measure } = store.state;
    const { optics, beside, timeline, lenses } = store;
    if (!session) return;
    const lacking = cursor && lenses.find((lens) => pins.some((word) => !lens.track(cursor, word)));
    const missing = lacking && pins.filter((word) => !lacking.track(cursor, word)).join(", ");
    const invitation = "Type any word to see its exact probability and rank at every layer and token.";
    const idle = !pins.length ? invitation : cursor ? "" : "These words will be watched in the next turn.";
    setText(byId("paths-note"), lacking ? absenceLabel(store, cursor.turn, lacking, `${missing}`) : idle);
    byId("paths-body").hidden = !cursor || !pins.length;
    if (!changed(cursor, pins, depth, measure, optics, beside, timeline, ...sizes.flatMap(Object.values))) return;
    everyLayer.checked = depth === "all";
    for (const button of measures) setPressed(button, button.value === measure);
    if (!cursor || !pins.length) return;

    const here = seriesOf(store, (lens, word) => throughLayers(lens, cursor, word, depth));
    const { moments, series } = turnPaths(cursor.turn, pins, depth, optics, beside, timeline);
    const names = lenses.map(({ lens }) => lensLabel(session.hello, lens));
    setText(byId("by-layer-title"), `Through the layers, after “${tokenLabel(cursor)}”`);
    fill(
      byId("line-keys"),
      ...(beside
        ? names.map((name, side) =>
            h("span", { className: "key" }, h("i", { className: side ? "line dashed" : "line" }), name),
          )
        : []),
    );
    drawLayers(here, Math.max(1, session.hello.n_layers - 1));
    drawTokens(series, moments, cursor);
    const rows = here.map(({ word, index, dashed, path }, i) => {
      const spelling = spellingOf(session, word);
      const note = [beside && names[+dashed], !dashed && spelling && spellingLabel(spelling)]
        .filter(Boolean)
        .join(" · ");
      const name = h("th", { scope: "row", className: `series-${index}` }, h("b", {}, word), h("small", {}, note));
      return h(
        "tr",
        {},
        name,
        landmarks(path, atLayer),
        landmarks(series[i].path, onToken, ({ moment }) => player.seek(moment)),
      );
    });
    fill(byId("landmarks"), ...rows);
  };
}
