// One cloud: a frame's words on the rails of their layers. Two stand side by side to compare lenses or runs.
/** @import { Thought } from "../generated/protocol" */
/** @import { App } from "../main.js" */
/** @import { Box } from "../state/layout.js" */
/** @import { Geometry, Placed, Scene } from "./cloud-layout.js" */
import { changes, memo } from "../state/memo.js";
import { emphasis, onlyIn } from "../state/readout.js";
import { beginDrawing, surfaceKey } from "./canvas.js";
import { geometryOf, layOut } from "./cloud-layout.js";
import { classes, fill, h, setPressed, setText, watchSize } from "./dom.js";
import { absenceLabel, phaseOf } from "./format.js";
import { mayAnimate } from "./motion.js";
import { drawThreads, profileLabels, railLabels } from "./threads.js";

// The lowest opacity at which a word still has AA contrast.
const FAINTEST = 0.8;
const TRAIL_SHRINK = 0.6;
const SMALLEST_TRAIL = 12;
const WEAKEST_ANIMATED = 0.1;

/**
 * The scale from which a word grows. It stays inside its own box, so words do not overlap even in motion.
 * @type {(placed: Placed, old: Placed | undefined) => number}
 */
function startingScale({ layer, position, fontSize, thought }, old) {
  if (old?.position === position || thought.p < WEAKEST_ANIMATED) return 1;
  return old?.layer === layer ? old.fontSize / fontSize : 0.7;
}

export class CloudPane {
  /** What was left out, in a few words. */
  note = "";
  #threads = h("canvas", { className: "threads", ariaHidden: "true" });
  #rails = h("div", { className: "rails", ariaHidden: "true" });
  #words = h("div", { role: "group", ariaLabel: "Words in this frame" });
  #profile = h("div", { className: "profile", role: "tooltip" });
  #absence = h("p", { className: "absence" });
  element = h("div", { className: "pane" }, this.#threads, this.#rails, this.#words, this.#profile, this.#absence);
  /** @type {Map<string, {button: HTMLButtonElement, placed: Placed}>} */
  #drawn = new Map();
  /** @type {string | null} */
  #hovered = null;
  #geometry = memo(geometryOf);
  #changed = { rails: changes(), lens: changes(), words: changes(), threads: changes() };

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.size = watchSize(this.element, () => app.store.update());
  }

  /** @param {number[]} layers */
  geometry(layers) {
    return this.#geometry(layers, this.size.width, this.size.height, this.app.store.state.presenting);
  }

  /**
   * @param {Scene["lensView"]} lensView
   * @param {Scene["position"] | null | undefined} position
   * @param {{others?: Thought[], calligram?: Box | null}} around The words of the other pane, and a box to keep clear.
   */
  render(lensView, position, { others, calligram = null }) {
    const { store, player } = this.app;
    const { word, unspokenOnly, running, session, mode } = store.state;
    const geometry = this.geometry(lensView.layers.shown);
    const resized = this.#changed.rails(geometry);
    if (resized) {
      fill(this.#rails, ...(session ? railLabels(geometry) : []));
      this.element.style.setProperty("--caption", `${geometry.captionSize}px`);
    }
    setText(this.#absence, position && !lensView.at(position) ? absenceLabel(store, position.turn, lensView) : "");

    const { isMoving } = player;
    const inputs = [
      geometry,
      lensView,
      position,
      others,
      word,
      unspokenOnly,
      store.timeline,
      isMoving,
      calligram,
      running,
    ];
    if (this.#changed.words(...inputs)) {
      const leavesTrails = !this.#changed.lens(lensView) && isMoving && !resized;
      const scene = position ? { lensView, position } : null;
      const { words, note } = layOut(store, scene, geometry, leavesTrails ? this.#placed() : [], calligram);
      const only = onlyIn(
        words.map(({ thought }) => thought),
        others,
      );
      const animate = mode === "playing" && mayAnimate(store.state);
      const next = new Map(
        words.map((placed) => [
          placed.thought.w,
          { placed, button: this.#show(placed, animate, only.includes(placed.thought)) },
        ]),
      );
      for (const [name, { button }] of this.#drawn) if (!next.has(name)) button.remove();
      this.#drawn = next;
      this.note = note;
    }
    if (this.#changed.threads(this.#drawn, this.#hovered, surfaceKey(this.size)))
      this.#drawThreads(geometry, calligram);
  }

  #placed() {
    return [...this.#drawn.values()].map(({ placed }) => placed);
  }

  /** @type {(geometry: Geometry, calligram: Box | null) => void} */
  #drawThreads(geometry, calligram) {
    const words = this.#placed();
    const focus = words.find(({ thought, age }) => thought.w === this.#hovered && !age);
    if (!focus) this.#hovered = null;
    drawThreads(beginDrawing(this.#threads, this.size), geometry, words, calligram, focus);
    fill(this.#profile, ...(focus ? profileLabels(focus, geometry) : []));
  }

  /** @param {string | null} word */
  #hover(word) {
    this.#hovered = word;
    this.app.store.update();
  }

  /** @param {string} word */
  #button(word) {
    const { store, player } = this.app;
    const button = h("button", { value: word }, h("b", {}, word), h("small"));
    // On the press, not the click: by then playback might have taken the word away.
    button.onpointerdown = () => {
      const position = this.#drawn.get(word)?.placed.position;
      if (position) player.seek(position);
    };
    button.onclick = () => store.inspect(word);
    button.onpointermove = ({ pointerType }) => {
      if (pointerType === "mouse" && this.#hovered !== word) this.#hover(word);
    };
    button.onfocus = () => {
      if (button.matches(":focus-visible")) this.#hover(word);
    };
    button.onpointerleave = button.onblur = () => this.#hover(null);
    return button;
  }

  /** @type {(placed: Placed, animate: boolean, only: boolean) => HTMLButtonElement} */
  #show(placed, animate, only) {
    const { state } = this.app.store;
    const { thought, box, fontSize, age, kind, unspoken, quiet, caption, fullCaption, layer, position } = placed;
    const old = this.#drawn.get(thought.w);
    const button = old?.button ?? this.#words.appendChild(this.#button(thought.w));
    const shrink = Math.min(1, Math.max(TRAIL_SHRINK ** age, SMALLEST_TRAIL / fontSize));
    button.className = age
      ? classes("word trail", { fading: animate && age > 1 })
      : classes(`word ${phaseOf(position)} tag-${kind}`, { unspoken, quiet, only });
    button.style.cssText = `left: ${box.x}px; top: ${box.y}px; width: ${box.width}px; height: ${box.height}px;
      --size: ${fontSize}px; --shrink: ${shrink}; --strength: ${FAINTEST + (1 - FAINTEST) * emphasis(thought.p)}`;
    button.ariaLabel = `${thought.w}, ${fullCaption}, layer ${layer}${only && !age ? ", only on this side" : ""}`;
    button.dataset.layer = `${layer}`;
    setPressed(button, thought.w === state.word);
    setText(button.children[1], caption);
    const scale = animate ? startingScale(placed, old?.placed) : 1;
    const duration = 160 / Math.max(1, state.speed);
    if (scale < 1) button.children[0].animate([{ scale }, {}], { duration, easing: "ease-out" });
    return button;
  }
}
