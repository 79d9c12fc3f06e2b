// Draws a why from top to bottom: the tokens where each word arose, the word on its layers, and the token that was said.
// The page and the figure share it, so colours and fonts are attributes.
/** @import { Cause, Why } from "../generated/protocol" */
/** @import { Mark } from "../figures/svg.js" */
/** @import { Position } from "../state/session.js" */
import { circle, line, rect, svg, text } from "../figures/svg.js";
import { clamp } from "../state/layout.js";
import { checkOf, sharesOf } from "../state/why.js";
import { textWidth } from "./canvas.js";
import { percent, phaseOf, tokenLabel } from "./format.js";
import { standingLabel, wordLabel } from "./why-wording.js";

/**
 * @typedef {object} Look
 * @property {(name: string) => string} ink The colour that has this name in the theme.
 * @property {string} serif
 * @property {string} sans
 * @property {number} width
 * @property {number} height
 */
/** @typedef {{why: Why, token: Position, causes: Cause[], chosen: Cause | undefined, layers: number[]}} Scene */
/** @typedef {{label: string, position: Position, positions: number[], spaced: boolean, width: number, x: number}} Piece */

const SMALLEST_SOURCE = 0.08;
const SMALLEST_BEAD = 0.03;
/** The scale of removals reaches at least this many nats, so that next to nothing looks like it. */
const SHORTEST_SCALE = 0.5;
const MOST_SOURCES = 3;
const LONGEST_PIECE = 18;
const CAPTION = 11;

/** How many words a drawing of this width has room for. @param {number} width */
export const roomForCauses = (width) => clamp(Math.floor(width / 88), 3, 6);

/** @type {(look: Look, amount: number) => string} */
const inkOf = ({ ink }, amount) => ink(amount > 0 ? "edit" : "loss");

/** @type {(last: Piece, position: Position) => boolean} */
function continues({ label, position: before }, { template, reading, text: more }) {
  if (template || before.template) return template && before.template;
  const inWord = /\p{Cased}$/u.test(before.text) && /^\p{Ll}/u.test(more);
  return inWord && reading === before.reading && label.length + more.length <= LONGEST_PIECE;
}

/**
 * The text before the token, in pieces. A word of several tokens is one piece, and so is a run of the template's.
 * @type {(token: Position, font: string, smallFont: string) => Piece[]}
 */
function piecesBefore({ turn, step }, font, smallFont) {
  /** @type {Piece[]} */
  const pieces = [];
  for (const position of turn.positions.slice(0, step)) {
    const [last, pos] = [pieces.at(-1), Number(position.frame.pos)];
    if (last && continues(last, position)) {
      const label = position.template ? last.label : last.label + position.text;
      Object.assign(last, { label, position, positions: [...last.positions, pos] });
      continue;
    }
    const label = position.template
      ? last
        ? position.turn.user.messages
          ? "·"
          : "prompt ends"
        : "template"
      : tokenLabel(position).slice(0, LONGEST_PIECE);
    const spaced = position.template || !!last?.position.template || /^\s/.test(position.text);
    pieces.push({ label, position, positions: [pos], spaced, width: 0, x: 0 });
  }
  for (const piece of pieces) piece.width = textWidth(piece.label, piece.position.template ? smallFont : font);
  return pieces;
}

/**
 * Lays out as much of the text as fits on one line: the sources in order of weight, and then their neighbours.
 * @type {(pieces: Piece[], sources: Piece[], room: number, size: number) => {shown: Piece[], gaps: number[]}}
 */
function fitLine(pieces, sources, room, size) {
  const places = new Map(pieces.map((piece, i) => [piece, i]));
  const anchors = [...sources.map((piece) => Number(places.get(piece))), pieces.length - 1];
  const distances = pieces.map((_, i) => Math.min(...anchors.map((anchor) => Math.abs(anchor - i))));
  const others = pieces
    .filter(({ position }, i) => i > 0 || !position.template)
    .sort((a, b) => distances[Number(places.get(a))] - distances[Number(places.get(b))]);
  /** @param {Piece[]} kept */
  function lay(kept) {
    const shown = kept.toSorted((a, b) => a.position.step - b.position.step);
    const gaps = [];
    let [x, next] = [0, pieces[0].position.template ? 1 : 0];
    for (const piece of shown) {
      const place = Number(places.get(piece));
      if (place > next) gaps.push(x + 0.7 * size);
      x += place > next ? 1.4 * size : piece.spaced ? 0.28 * size : 0;
      const padding = sources.includes(piece) ? 4 : 0;
      piece.x = x + padding + piece.width / 2;
      [x, next] = [x + piece.width + 2 * padding, place + 1];
    }
    return { shown, gaps, width: x };
  }
  /** @type {Piece[]} */
  const kept = [];
  for (const piece of new Set([...sources, ...others])) {
    if (lay([...kept, piece]).width <= room) kept.push(piece);
    else if (!sources.includes(piece)) break;
  }
  const { shown, gaps, width } = lay(kept);
  const indent = (room - width) / 2;
  for (const piece of shown) piece.x += indent;
  return { shown, gaps: gaps.map((x) => x + indent) };
}

/** A band that falls from one point to another. @type {(from: number[], to: number[], width: number, fill: string, opacity: number) => SVGElement} */
function ribbon([x1, y1], [x2, y2], width, fill, opacity) {
  const [middle, half] = [(y1 + y2) / 2, width / 2];
  // Where the band runs sideways, its edges part up and down, so that it keeps its thickness.
  const lift = clamp((x2 - x1) / (y2 - y1), -1, 1) * half;
  const edge = (/** @type {number} */ side) => [
    `${x1 + side * half} ${y1}`,
    `${x1 + side * half} ${middle - side * lift}`,
    `${x2 + side * half} ${middle - side * lift}`,
    `${x2 + side * half} ${y2}`,
  ];
  const [left, right] = [edge(-1), edge(1).reverse()];
  const d = `M${left[0]}C${left.slice(1)}L${right[0]}C${right.slice(1)}Z`.replace(/(\.\d)\d+/g, "$1");
  return svg("path", { d, fill, opacity });
}

/**
 * Each word's column, in the order of the tokens where they arose, which keeps their ribbons from crossing.
 * @type {(causes: Cause[], pieces: Piece[]) => {cause: Cause, sources: [Piece, number][]}[]}
 */
function columnsOf(causes, pieces) {
  const columns = causes.map((cause) => {
    const shares = sharesOf(cause, "pos");
    /** @type {[Piece, number][]} */
    const all = pieces.map((piece) => [piece, piece.positions.reduce((sum, pos) => sum + (shares.get(pos) ?? 0), 0)]);
    const sources = all
      .sort((a, b) => b[1] - a[1])
      .filter(([, share], i) => i < MOST_SOURCES && share > (i ? SMALLEST_SOURCE : 0));
    const weight = sources.reduce((sum, [, share]) => sum + share, 0) || 1;
    const centre = sources.reduce((sum, [{ position }, share]) => sum + position.step * share, 0) / weight;
    return { cause, sources: sources.sort((a, b) => a[0].position.step - b[0].position.step), centre };
  });
  return columns.sort((a, b) => a.centre - b.centre);
}

/**
 * Each word is a group with `data-word`, and each token of the text a group with `data-step`.
 * @type {(scene: Scene, look: Look) => Mark[]}
 */
export function drawFlow({ why, token, causes, chosen, layers }, look) {
  const { ink, serif, sans, width, height } = look;
  const scale = clamp(Math.min(width / 680, height / 340), 0.78, 1.5);
  const [textSize, wordSize, saidSize] = [18, 27, 28].map((size) => Math.round(size * scale));
  const textBottom = Math.round(1.55 * textSize);
  const saidTop = height - Math.round(1.45 * saidSize) - 1;
  const spare = saidTop - textBottom - wordSize - CAPTION - 22;
  const wordTop = textBottom + 0.33 * spare;
  const railTop = wordTop + wordSize + CAPTION + 22;
  const railBottom = railTop + 0.38 * spare;
  const gutter = 30;
  const small = { "font-family": sans, "font-size": CAPTION, fill: ink("muted") };

  const pieces = piecesBefore(token, `${textSize}px ${serif}`, `${CAPTION}px ${sans}`);
  const columns = columnsOf(causes, pieces);
  const largest = Math.max(...causes.map(({ estimate }) => Math.abs(estimate))) || 1;
  const thickness = (/** @type {Cause} */ { estimate }) => Math.max(1.5, (34 * scale * Math.abs(estimate)) / largest);
  const weighted = columns
    .flatMap(({ cause, sources }) =>
      sources.map(([piece, share]) => ({ piece, weight: share * thickness(cause) * (cause === chosen ? 1000 : 1) })),
    )
    .sort((a, b) => b.weight - a.weight);
  const sources = [...new Set(weighted.map(({ piece }) => piece))];
  const { shown, gaps } = fitLine(pieces, sources, width, textSize);

  const used = causes.flatMap(({ cells }) => cells.map(([, layer]) => layer));
  const rails = [...new Set([...layers, ...used])].sort((a, b) => a - b);
  const railOf = (/** @type {number} */ layer) =>
    railTop + ((railBottom - railTop) * rails.indexOf(layer)) / Math.max(1, rails.length - 1);
  const every = Math.ceil((CAPTION + 1) / ((railBottom - railTop) / Math.max(1, rails.length - 1)));
  const railMarks = rails.map((layer, i) => [
    line(gutter, railOf(layer), width, railOf(layer), { stroke: ink("line") }),
    (rails.length - 1 - i) % every === 0 &&
      text(gutter - 7, railOf(layer) + 4, `${layer}`, { ...small, "text-anchor": "end" }),
  ]);

  const pitch = (width - gutter) / columns.length;

  const mouth = columns.reduce((sum, { cause }) => sum + thickness(cause) + 1, 0);
  // The token stands under the thickest ribbons, which then run least far sideways.
  const balance = columns.reduce((sum, { cause }, i) => sum + (thickness(cause) + 1) * (i + 0.5), 0) / mouth;
  const centre = clamp(gutter + balance * pitch, 0.45 * width, 0.62 * width);
  let outlet = centre - mouth / 2;
  const words = columns.map(({ cause, sources: own }, i) => {
    const x = gutter + (i + 0.5) * pitch;
    const [fill, full] = [inkOf(look, cause.estimate), thickness(cause)];
    const opacity = cause === chosen ? 0.85 : cause.said || checkOf(cause) === "like random" ? 0.2 : 0.36;
    const visible = own.filter(([piece]) => shown.includes(piece));
    let inlet = x - (full * visible.reduce((sum, [, share]) => sum + share, 0)) / 2;
    const inflows = visible.map(([piece, share]) => {
      inlet += full * share;
      const to = [inlet - (full * share) / 2, wordTop];
      return ribbon([piece.x, textBottom + 1], to, Math.max(1, full * share), fill, opacity);
    });
    const parts = sharesOf(cause, "layer");
    const beads = [...parts]
      .filter(([, share]) => share >= SMALLEST_BEAD)
      .map(([layer, share]) => circle(x, railOf(layer), Math.max(2, 1.5 * Math.sqrt(share * full * scale)), { fill }));
    // The stream widens at each layer by that layer's part of the estimate.
    let gathered = 0;
    const banks = rails.map((layer) => {
      gathered += parts.get(layer) ?? 0;
      return [Math.max(0.5, (gathered * full) / 2), railOf(layer)];
    });
    banks.unshift([0.5, railTop - 8]);
    const outline = [
      ...banks.map(([half, y]) => [x - half, y]),
      ...banks.toReversed().map(([half, y]) => [x + half, y]),
    ];
    outlet += full + 1;
    const wanted = cause.said ? 0.72 * wordSize : cause === chosen ? wordSize : 0.82 * wordSize;
    const size = Math.min(wanted, (100 * (pitch - 8)) / textWidth(wordLabel(cause), `100px ${serif}`));
    const face = { "font-family": serif, "font-size": size, "font-style": !cause.said && "italic" };
    return svg(
      "g",
      { "data-word": cause.word, "text-anchor": "middle" },
      rect(x - pitch / 2, wordTop, pitch, railBottom - wordTop, { fill: "#000000", "fill-opacity": 0 }),
      inflows,
      svg("polygon", { points: outline.map((point) => point.map((n) => n.toFixed(1))).join(" "), fill, opacity }),
      ribbon([x, railBottom], [outlet - full / 2 - 0.5, saidTop], full, fill, opacity),
      svg("g", { opacity: Math.min(1, opacity + 0.35) }, beads),
      text(x, wordTop + wordSize - 2, wordLabel(cause), { ...face, fill: ink(cause.said ? "muted" : "unspoken") }),
      text(x, wordTop + wordSize + CAPTION + 5, standingLabel(cause, token), small),
    );
  });

  const lit = columns.find(({ cause }) => cause === chosen)?.sources.map(([piece]) => piece) ?? [];
  const textMarks = shown.map((piece) => {
    const { label, position, x } = piece;
    const [isSource, phase] = [sources.includes(piece), ink(phaseOf(position))];
    const face = position.template ? small : { "font-family": serif, "font-size": textSize };
    const box = { rx: 5, fill: phase, "fill-opacity": lit.includes(piece) ? 1 : 0.14 };
    return svg(
      "g",
      { "data-step": position.step, "text-anchor": "middle" },
      isSource && rect(x - piece.width / 2 - 3.5, 1, piece.width + 7, textBottom - 1, box),
      text(x, 1.08 * textSize, label, { ...face, fill: lit.includes(piece) ? ink("stage") : phase }),
    );
  });

  const said = tokenLabel(token).slice(0, 2 * LONGEST_PIECE);
  const saidWidth = Math.max(mouth + 12, textWidth(said, `${saidSize}px ${serif}`) + saidSize);
  return [
    railMarks,
    text(gutter - 7, railTop - 12, "layer", { ...small, "font-size": 10, "text-anchor": "end" }),
    words.toSorted((a, b) => +(a.dataset.word === chosen?.word) - +(b.dataset.word === chosen?.word)),
    gaps.map((x) => text(x, 1.08 * textSize, "…", { ...small, "text-anchor": "middle" })),
    textMarks,
    rect(centre - saidWidth / 2, saidTop, saidWidth, height - 1 - saidTop, { rx: 8, fill: ink("replying") }),
    text(centre, saidTop + 1.05 * saidSize, said, {
      "font-family": serif,
      "font-size": saidSize,
      fill: ink("stage"),
      "text-anchor": "middle",
    }),
    text(centre - saidWidth / 2 - 10, saidTop + 0.9 * saidSize, "it said", {
      ...small,
      "font-size": 13,
      "text-anchor": "end",
    }),
    text(centre + saidWidth / 2 + 10, saidTop + 0.9 * saidSize, `${percent(why.p)} likely`, {
      ...small,
      "font-size": 13,
    }),
  ];
}

/**
 * One word's row on a scale of nats that all of `causes` share: a bar for its estimate, a dot for its measured removal,
 * and a tick for each random one. The row runs along y = 0.
 * @type {(cause: Cause, causes: Cause[], look: Look) => Mark[]}
 */
export function drawRemoval({ estimate, measured, random }, causes, look) {
  const { ink, width, height } = look;
  const amounts = causes.flatMap((one) => [one.estimate, one.measured ?? 0, ...(one.random ?? [])]);
  const [low, high] = [Math.min(0, ...amounts), Math.max(SHORTEST_SCALE, ...amounts)];
  const x = (/** @type {number} */ amount) => 6 + ((width - 12) * (amount - low)) / (high - low);
  const bar = { fill: inkOf(look, estimate), opacity: 0.4 };
  return [
    line(x(0), -height / 2, x(0), height / 2, { stroke: ink("line") }),
    rect(Math.min(x(0), x(estimate)), -5, Math.abs(x(estimate) - x(0)), 10, bar),
    (random ?? []).map((amount) => line(x(amount), -7, x(amount), 7, { stroke: ink("muted") })),
    measured != null && circle(x(measured), 0, 4.5, { fill: inkOf(look, measured), stroke: ink("stage") }),
  ];
}
