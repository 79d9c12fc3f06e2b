// The model's map of words, lit by the readout.
/** @import { View } from "../main.js" */
/** @import { Store } from "../state/store.js" */
/** @import { Scene } from "../terrain/lights.js" */
import { changes } from "../state/memo.js";
import { hasSource } from "../state/questions.js";
import { atlasOf } from "../terrain/atlas.js";
import { HOME, STEEPEST } from "../terrain/camera.js";
import { ZOOM_STEP } from "../terrain/gestures.js";
import { keyOf } from "../terrain/key.js";
import { scenesOf } from "../terrain/lights.js";
import { mapPainter } from "../terrain/map.js";
import { terrainNeeds } from "../terrain/needs.js";
import { outlook } from "../terrain/outlook.js";
import { sweepBar } from "../terrain/sweep.js";
import { gapsOf } from "../terrain/wording.js";
import { byId, fill, h, setText } from "./dom.js";
import { lensLabel } from "./format.js";

/** @type {(store: Store, scene: Scene) => string} */
function noteOn(store, scene) {
  const { cursor, preferences, layer } = store.state;
  const { optics, lights } = scene;
  if (!cursor) return "";
  const coming = store.canAsk(optics.lens) && hasSource(cursor.turn) && store.state.refusal?.question?.type !== "read";
  if (!lights && coming) return store.busy ? "This is read once the reply is done." : "Reading…";
  if (!lights) return `${optics.at(cursor) ? "This layer" : "This lens"} was not recorded at this token.`;
  const fewLayers = !coming && layer !== null && !optics.cells(cursor, "all");
  return [
    !lights.length && (preferences.unspokenOnly ? "No unspoken words here." : "No words were recorded here."),
    fewLayers && `Only ${optics.layers.shown.length} layers were recorded at this token.`,
    ...gapsOf({ ...scene, whole: scene.whole || coming }),
    store.optics.vocabulary !== "english" && "The map has English words only.",
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {Store} store */
function whyNoMap({ hasModel, busy, state: { refusal, terrainStatus } }) {
  if (!hasModel)
    return ["The terrain was not recorded in this session. With the model running, opening this view adds it."];
  if (refusal?.question?.type === "terrain") return [refusal.error.message];
  if (busy && !terrainStatus) return ["The terrain is built once the reply is done."];
  const bar = h("progress", {
    ariaLabel: "Progress",
    ...(terrainStatus?.progress && { value: terrainStatus.progress }),
  });
  return ["Mapping the model's words. This is done once for each model, and you can chat meanwhile.", bar];
}

/** @type {View} */
export function terrainView({ store, asker }) {
  const map = mapPainter(store);
  const sweep = sweepBar(store);
  const absent = h("p", { className: "absent", role: "status" });
  const key = h("aside", { className: "key-panel", hidden: true, tabIndex: 0, ariaLabel: "About this map" });
  /** @type {(label: string, sign: string, onclick: () => void) => HTMLButtonElement} */
  const tool = (label, sign, onclick) => h("button", { ariaLabel: label, title: label, onclick }, sign);
  const about = tool("About this map", "?", () => {
    key.hidden = !key.hidden;
    about.ariaExpanded = `${!key.hidden}`;
  });
  about.ariaExpanded = "false";
  function tilt() {
    const now = outlook.camera.tilt;
    map.move({ tilt: ([HOME.tilt, STEEPEST].find((angle) => angle > now + 0.01) ?? 0) - now });
  }
  const tools = h(
    "div",
    { className: "tools", role: "group", ariaLabel: "Map" },
    tool("Zoom in", "+", () => map.move({ zoom: ZOOM_STEP })),
    tool("Zoom out", "−", () => map.move({ zoom: 1 / ZOOM_STEP })),
    tool("Tilt", "∠", tilt),
    tool("Whole map", "⌂", map.reset),
    about,
  );
  const content = h("div", { className: "content" }, map.element, sweep.element, tools, key);
  asker.want(() => (store.view === "terrain" ? terrainNeeds(store) : []));

  /** @type {Record<string, (() => void) | undefined>} */
  const keys = { ArrowUp: () => sweep.step(-1), ArrowDown: () => sweep.step(1), s: sweep.toggle, S: sweep.toggle };
  document.addEventListener("keydown", (event) => {
    const elsewhere = /** @type {Element} */ (event.target).closest(
      "dialog, textarea, select, aside, #chat, input:not([type=range], [type=checkbox])",
    );
    const action = store.view === "terrain" && store.state.session?.terrain && keys[event.key];
    if (!action || elsewhere || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });

  /** @type {Scene[]} */
  let scenes = [];
  const [atlasChanged, scenesChanged] = [changes(), changes()];
  return () => {
    const { session, cursor, mode, preferences, layer } = store.state;
    if (store.view !== "terrain" || !session) return;
    if (!content.isConnected) fill(byId("terrain"), content, absent);
    content.hidden = !session.terrain;
    absent.hidden = !!session.terrain;
    if (!session.terrain) return fill(absent, ...whyNoMap(store));

    const atlas = atlasOf(session.terrain);
    if (atlasChanged(atlas)) fill(key, ...keyOf(atlas));
    const { timeline, optics, beside } = store;
    if (scenesChanged(atlas, cursor, mode, preferences, timeline, optics, beside, layer)) {
      scenes = scenesOf(store, atlas);
    }
    scenes.forEach((scene, side) => {
      const { element, title, note } = map.panes[side];
      const lens = lensLabel(session.hello, scene.optics.lens);
      element.ariaLabel = `Map of words, lit by the ${lens}`;
      setText(title, scenes.length > 1 ? lens : "");
      setText(note, noteOn(store, scene));
    });
    sweep.render();
    map.show(atlas, scenes);
  };
}
