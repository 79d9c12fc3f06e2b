// Whether an event that is sound in itself also fits its session. The views index into these lists without looking.
/** @import { Frame, Hello, Thought } from "../generated/protocol" */
/** @import { Answer } from "../state/answers.js" */
/** @import { SessionEvent } from "../state/session.js" */
import { isAnswer } from "../state/session.js";

/** @typedef {string | false | undefined} Problem */

/** @param {number} p */
const isProbability = (p) => p >= 0 && p <= 1;

/** @type {(thoughts: Thought[], layers: number[]) => Problem} */
function thoughtsProblem(thoughts, layers) {
  for (const { w, p, prof } of thoughts) {
    if (!prof.length || prof.some((reading) => !layers.includes(reading[0]))) {
      return `"${w}" is not on the layers of this session`;
    }
    if (!isProbability(p) || prof.some((reading) => !isProbability(reading[1]))) {
      return `"${w}" has a probability outside 0 to 1`;
    }
  }
}

/** @type {(values: number[]) => Problem} */
const rangeProblem = (values) => !values.every(isProbability) && "it has a probability outside 0 to 1";

/** @type {(row: Partial<Pick<Frame, "thoughts" | "cells" | "next" | "watch">>, layers: number[]) => Problem} */
function rowProblem({ thoughts = [], cells, next, watch }, layers) {
  if (cells && cells.length !== layers.length) return "its cells are not one for each layer";
  for (const [word, { p, rank, score, member }] of watch ? Object.entries(watch) : []) {
    if ([p, rank, score, member].some((values) => values && values.length !== layers.length))
      return `"${word}" is not watched once at each layer`;
    if (!p.every((one) => one === null || isProbability(one)) || rank.some((place) => place < 1))
      return `"${word}" has an impossible probability or rank`;
  }
  const tops = cells || next ? [...(cells ?? []), next ?? []].flat().map((entry) => entry[1]) : null;
  return thoughtsProblem(thoughts, layers) || (tops !== null && rangeProblem(tops));
}

/** @type {(answer: Answer) => Problem} */
function answerProblem(answer) {
  if (answer.type === "why") return rangeProblem([answer.p]);
  if (answer.type === "decomposition" || answer.type === "completions") return false;
  if (answer.type === "effect") {
    return rangeProblem(answer.answers.flatMap(({ clean, edited, controls }) => [clean, edited, ...controls]));
  }
  if (answer.type !== "sweep") return answer.rows.map((row) => rowProblem(row, answer.layers)).find(Boolean);
  const { bands, positions, p, whole, clean } = answer;
  const filled =
    [p, whole].every(({ length }) => length === positions.length) && p.every((row) => row.length === bands.length);
  if (!filled || bands.some((band) => !band.length)) return "its map is not one value for each position and band";
  return rangeProblem([clean, ...whole, ...p.flat()]);
}

/** @type {(event: Hello, first: Hello) => Problem} */
function helloProblem({ model, layers, lenses }, first) {
  if (!layers.length) return "it lists no layers";
  if (model !== first.model || `${layers}` !== `${first.layers}`) return "it changes the model or its layers";
  const fits = lenses?.every(
    (lens) =>
      lens.shown.length &&
      lens.shown.every((layer) => lens.layers.includes(layer)) &&
      (lens.name !== "main" || `${lens.shown}` === `${layers}`),
  );
  return fits === false && "a lens shows layers that it does not read";
}

/**
 * A check to call on each of a session's events in order.
 * @type {(hello: Hello) => (event: SessionEvent) => Problem}
 */
export function consistencyCheck(hello) {
  let inTurn = false;
  const turns = new Set();
  return (event) => {
    if ((event.type === "frame" || event.type === "done") && !inTurn) return "it belongs to no turn";
    if (event.type === "user" || event.type === "done") inTurn = event.type === "user";
    switch (event.type) {
      case "hello":
        return helloProblem(event, hello);
      case "user":
        turns.add(event.turn);
        return false;
      case "frame":
        return rowProblem(event, hello.layers);
    }
    if (!isAnswer(event) || event.type === "terrain") return false;
    return turns.has(event.turn) ? answerProblem(event) : "it is about a turn that is not before it";
  };
}
