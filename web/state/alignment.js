// Where each token lies in the text of its message or reply.
/** @import { Moment, Turn } from "./session.js" */
import { perTurn } from "./session.js";

/** @typedef {{start: number, end: number}} Span */

// The original's recordings can miss the first few tokens of a message.
const LOOK_AHEAD = 40;

/** @type {(moments: Moment[], text: string) => Span[]} */
function align(moments, text) {
  let at = 0;
  return moments.map(({ text: piece, template, reading }) => {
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

/** A span for each of the turn's moments. A token that is not in the text gets an empty one. */
export const spansOf = perTurn(({ moments, user, reply }) => {
  const replyStart = moments.findLastIndex((moment) => moment.reading) + 1;
  return [...align(moments.slice(0, replyStart), user.text), ...align(moments.slice(replyStart), reply)];
});

/**
 * Where the token is, without the space before it.
 * @type {(moment: Moment) => [start: number, end: number]}
 */
export function visibleSpan({ turn, step, text }) {
  const { start, end } = spansOf(turn)[step];
  return [start + (text.length === end - start ? Math.max(0, text.search(/\S/)) : 0), end];
}

/** @type {(turn: Turn, inMessage: boolean, offset: number) => Moment | undefined} */
export function momentInText(turn, inMessage, offset) {
  const spans = spansOf(turn);
  return turn.moments.find(
    ({ reading, step }) => reading === inMessage && spans[step].start <= offset && offset < spans[step].end,
  );
}
