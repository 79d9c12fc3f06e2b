// One token's words on the rails of their layers: through one lens, or through two side by side.
/** @import { Thought } from "../generated/protocol" */
/** @import { LensView } from "../state/lens-view.js" */
/** @import { Position } from "../state/session.js" */
/** @import { Geometry, Scene } from "../views/cloud-layout.js" */
/** @import { Kind, Subject } from "./figure.js" */
/** @import { Block } from "./paper.js" */
import { missingReading } from "../state/questions.js";
import { emphasis, onlyIn, peakLayer } from "../state/readout.js";
import { shownThoughts, tagOf } from "../state/tags.js";
import { palette } from "../views/canvas.js";
import { geometryOf, layOut } from "../views/cloud-layout.js";
import { absenceLabel, phaseOf, tagLabel } from "../views/format.js";
import { inkName } from "../views/threads.js";
import { lensName, placeColumns, provenance, quotedToken, tokenSentence, vocabularySentence } from "./caption.js";
import {
  boxKey,
  colour,
  columnWidth,
  dotKey,
  heading,
  legend,
  rowWidth,
  sideBySide,
  sideTitle,
  stack,
  WIDTH,
} from "./paper.js";
import { circle, line, rect, svg, text } from "./svg.js";

/** @typedef {{width: number, height: number, lettering: Pick<Geometry, "smallest" | "largest">}} CloudSize */

const HEIGHT = 440;
const GROWTH = 1.08;
const MOST_HEIGHT_GROWTH = 1.3;
export const PAIR_WIDTH = 860;
const LABEL_HEIGHT = 13;

/** @param {number} p */
const beadRadius = (p) => 1.5 + 5.5 * emphasis(p);
const onlyStyle = () => ({ fill: "#fff3c4", rx: 4 });

/**
 * Finds one size for these clouds at which every word has its place and its probability. A screen must leave words
 * out of a crowded layer, but a figure can grow, with its lettering kept as it is.
 * @type {(subject: Subject, scenes: Scene[], width: number) => CloudSize}
 */
export function cloudSize({ store }, scenes, width) {
  const { smallest, largest } = geometryOf([], width, HEIGHT, false);
  for (let growth = 1; ; growth *= GROWTH) {
    const size = {
      width: Math.round(width * growth),
      height: Math.round(HEIGHT * Math.min(growth, MOST_HEIGHT_GROWTH)),
      lettering: { smallest, largest },
    };
    const isComplete = scenes.every((scene) => {
      const { words, note } = layOut(store, scene, geometryAt(scene.lensView, size), [], null);
      return !words.length || (!note && words.every(({ caption }) => caption));
    });
    if (isComplete) return size;
  }
}

/** @type {(lensView: LensView, size: CloudSize) => Geometry} */
const geometryAt = ({ layers }, { width, height, lettering }) => ({
  ...geometryOf(layers.shown, width, height, false),
  ...lettering,
});

/**
 * @param {Subject} subject
 * @param {Scene} scene
 * @param {CloudSize} size
 * @param {Thought[]} [others] Words that these lack are highlighted.
 * @returns {Block}
 */
export function cloudBlock({ store }, scene, size, others) {
  const { lensView, position } = scene;
  const geometry = geometryAt(lensView, size);
  const { heights, left, right, top, bottom, captionSize } = geometry;
  const { words, note } = layOut(store, scene, geometry, [], null);
  const own = onlyIn(lensView.thoughts(position), others);
  const railOf = (/** @type {number} */ layer) => heights.get(layer) ?? 0;
  const inks = words.map((placed) => colour(inkName(placed)));
  let labelled = Number.NEGATIVE_INFINITY;
  const rails = [...heights].map(([layer, y]) => {
    if (y - labelled >= LABEL_HEIGHT) labelled = y;
    return [
      line(left - 4, y, right, y, { stroke: "#d8d8d8" }),
      labelled === y && text(left - 8, y + 4, `${layer}`, { "text-anchor": "end" }),
    ];
  });
  const threads = words.map(({ thought, box }, i) => {
    const [x, ys] = [box.x + box.width / 2, thought.prof.map(([layer]) => railOf(layer))];
    return svg(
      "g",
      { fill: inks[i], opacity: 0.3 + 0.5 * emphasis(thought.p) },
      line(x, Math.min(...ys), x, Math.max(...ys), { stroke: inks[i], "stroke-width": 0.6 }),
      thought.prof.map(([, p], at) => {
        const r = beadRadius(p);
        const covered = words.some(
          ({ box }) =>
            x + r > box.x && x - r < box.x + box.width && ys[at] + r > box.y && ys[at] - r < box.y + box.height,
        );
        return !covered && circle(x, ys[at], r, {});
      }),
    );
  });
  const labels = words.map(({ thought, box, fontSize, caption, kind, layer }, i) => {
    const [x, y] = [box.x + box.width / 2, railOf(layer)];
    const face = { "font-family": palette().serif, "font-size": fontSize, "font-style": kind === "never" && "italic" };
    return svg(
      "g",
      { class: "word", "text-anchor": "middle" },
      rect(box.x - 2, box.y, box.width + 4, box.height, own.includes(thought) ? onlyStyle() : { fill: "#ffffff" }),
      line(box.x, y, box.x + box.width, y, { stroke: inks[i], "stroke-opacity": 0.5 }),
      text(x, y - 0.25 * fontSize, thought.w, { ...face, fill: inks[i] }),
      caption &&
        text(x, y + captionSize + 2, caption, {
          "font-family": palette().sans,
          "font-size": captionSize,
          fill: colour("muted"),
        }),
    );
  });
  const remark = note && text(right, 10, note, { "text-anchor": "end", fill: colour("muted") });
  return { height: size.height, marks: [sideTitle((top + bottom) / 2, "layer"), rails, threads, labels, remark] };
}

/** @type {(position: Position, width: number, only?: string) => Block} */
export function cloudLegend(position, width, only) {
  const fill = colour(phaseOf(position));
  return legend(
    [
      ...[0.01, 0.1, 1].map((p) =>
        dotKey(`${p * 100}%${p < 1 ? "" : " at another layer"}`, { fill, opacity: 0.6 }, beadRadius(p)),
      ),
      boxKey("unspoken: a content word that the text never has", { fill: colour("unspoken") }),
      boxKey("background: the lens shows it for unrelated text too", { fill: colour("muted") }),
      only !== undefined && boxKey(only, onlyStyle()),
    ],
    width,
  );
}

/** @type {(subject: Subject, lensView: LensView, position: Position, others?: Thought[]) => import("./figure.js").Row[]} */
export function cloudRows({ store, session }, lensView, position, others) {
  const thoughts = shownThoughts(lensView, position, store.state.unspokenOnly);
  const own = onlyIn(thoughts, others);
  return thoughts.flatMap((thought) => {
    const tag = tagLabel(tagOf(lensView, position, thought.w), position, store.state.running);
    const only = others && { only_here: +own.includes(thought) };
    return thought.prof.map(([layer, p]) => ({
      ...placeColumns(session, lensView, position),
      word: thought.w,
      layer,
      p,
      tag,
      score: layer === peakLayer(thought) ? thought.score : undefined,
      ...only,
    }));
  });
}

export const HOW_TO_READ =
  "Each word stands on the layer where it is likeliest, and its size grows with that probability unless it is background. Horizontal position means nothing.";

/** @type {Kind} */
export const cloudFigure = {
  name: "Cloud",
  draw(subject) {
    const { store, cursor } = subject;
    const { lensView } = store;
    if (!lensView.at(cursor)) return absenceLabel(store, cursor.turn, lensView);
    const scene = { lensView, position: cursor };
    const size = cloudSize(subject, [scene], WIDTH);
    return {
      width: size.width,
      body: stack(cloudBlock(subject, scene, size), cloudLegend(cursor, size.width)),
      title: `The strongest words after ${quotedToken(cursor)}.`,
      caption: [
        HOW_TO_READ,
        tokenSentence(cursor),
        vocabularySentence(subject, lensView),
        ...provenance(subject, [lensView], [cursor]),
      ],
      rows: cloudRows(subject, lensView, cursor),
    };
  },
};

/** The lenses on show, or else the chosen one and its usual rival. @param {Subject} subject */
function rivals({ store: { lensView, beside }, session }) {
  return [lensView, beside ?? session.lensView(lensView.lens === "main" ? "logit" : "main", lensView.vocabulary)];
}

/** @type {Kind} */
export const lensesFigure = {
  name: "Lens against lens",
  needs: (subject) => rivals(subject).map((lensView) => missingReading([subject.cursor], lensView)),
  draw(subject) {
    const { store, session, cursor } = subject;
    const lenses = rivals(subject);
    if (lenses[0] === lenses[1]) return "This session has only one lens.";
    const lacking = lenses.find((lensView) => !lensView.at(cursor));
    if (lacking) return absenceLabel(store, cursor.turn, lacking);
    const scenes = lenses.map((lensView) => ({ lensView, position: cursor }));
    const size = cloudSize(subject, scenes, columnWidth(2, PAIR_WIDTH));
    const width = rowWidth(2, size.width);
    const others = [lenses[1].thoughts(cursor), lenses[0].thoughts(cursor)];
    const sides = scenes.map((scene, side) =>
      stack(heading(lensName(session, scene.lensView), size.width), cloudBlock(subject, scene, size, others[side])),
    );
    return {
      width,
      body: stack(sideBySide(sides, width), cloudLegend(cursor, width, "not among the other lens's strongest")),
      title: `The strongest words after ${quotedToken(cursor)}, through two lenses.`,
      caption: [
        HOW_TO_READ,
        tokenSentence(cursor),
        vocabularySentence(subject, lenses[0]),
        ...provenance(subject, lenses, [cursor]),
      ],
      rows: lenses.flatMap((lensView, side) => cloudRows(subject, lensView, cursor, others[side])),
    };
  },
};
