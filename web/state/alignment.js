// Where each token lies in the text of its message or reply.
/** @import { Position, Turn } from "./session.js" */
import { perTurn } from "./session.js";

/** @typedef {{start: number, end: number}} Span */

// The original's recordings can miss the first few tokens of a message.
const LOOK_AHEAD = 40;

/** @type {(positions: Position[], text: string) => Span[]} */
function align(positions, text) {
  let at = 0;
  return positions.map(({ text: piece, template, reading }) => {
    let [start, length] = [at, 0];
    if (text.startsWith(piece, at) && !(template && reading)) {
      length = piece.length;
    } else if (!template) {
      // A template may trim the message, or lend a token some whitespace.
      const core = piece.trim();
      const skipped = text.slice(at, at + LOOK_AHEAD + core.length).indexOf(core);
      if (skipped >= 0) [start, length] = [at + skipped, core.length];
    }
    at = start + length;
    return { start, end: at };
  });
}

/** The text that a written turn's reading frames lie in: its messages' tokens, without the template's. */
export const readTextOf = perTurn(({ positions }) =>
  positions.map(({ text, reading, template }) => (reading && !template ? text : "")).join(""),
);

/** A span for each of the turn's positions. A token that is not in the text gets an empty one. */
export const spansOf = perTurn((turn) => {
  const { positions, user, reply } = turn;
  const read = user.messages ? readTextOf(turn) : user.text;
  const replyStart = positions.findLastIndex((position) => position.reading) + 1;
  return [...align(positions.slice(0, replyStart), read), ...align(positions.slice(replyStart), reply)];
});

/**
 * Where the token is, without the space before it.
 * @type {(position: Position) => [start: number, end: number]}
 */
export function visibleSpan({ turn, step, text }) {
  const { start, end } = spansOf(turn)[step];
  return [start + (text.length === end - start ? Math.max(0, text.search(/\S/)) : 0), end];
}

/** @type {(turn: Turn, inMessage: boolean, offset: number) => Position | undefined} */
export function positionInText(turn, inMessage, offset) {
  const spans = spansOf(turn);
  return turn.positions.find(
    ({ reading, step }) => reading === inMessage && spans[step].start <= offset && offset < spans[step].end,
  );
}
