// An edited run against its baseline: both replies, both clouds, and the words gained and lost.
/** @import { Shift } from "../state/comparison.js" */
/** @import { Turn } from "../state/session.js" */
/** @import { Kind } from "./figure.js" */
/** @import { Block } from "./paper.js" */
import { counterpart, partingOf, shiftsOf } from "../state/comparison.js";
import { replyOf } from "../state/conversation.js";
import { editsOf } from "../state/edits.js";
import { rereadings } from "../state/questions.js";
import { absenceLabel, counted, editName, signed } from "../views/format.js";
import { editsLabel, oneLine, placeColumns, provenance, quotedToken, vocabularySentence } from "./caption.js";
import { cloudBlock, cloudLegend, cloudRows, cloudSize, HOW_TO_READ, PAIR_WIDTH } from "./cloud.js";
import { clip, colour, columnWidth, heading, paragraph, rowWidth, sideBySide, stack } from "./paper.js";
import { rect, text } from "./svg.js";

const MOST_SHIFTS = 6;
/** Tokens of each reply to show on either side of the parting. */
const EXCERPT = 28;

/** @param {Turn} turn */
const runName = (turn) => editsOf(turn).map(editName).join(", ") || "unedited";

/** The reply around the parting, in bold from there on. @type {(turn: Turn, parting: number | null, width: number) => Block} */
function replyBlock(turn, parting, width) {
  const reply = replyOf(turn);
  const shared = parting === null ? EXCERPT : reply.filter(({ frame }) => (frame.pos ?? 0) < parting).length;
  const part = (/** @type {number} */ from) =>
    oneLine(
      reply
        .slice(Math.max(0, from), from + EXCERPT)
        .map(({ text }) => text)
        .join(""),
    );
  const parted = parting === null ? {} : { "font-weight": "bold", fill: colour("edit") };
  const [lead, tail] = [shared > EXCERPT, reply.length > shared + EXCERPT].map((cut) => (cut ? "…" : ""));
  return paragraph([`Reply: ${lead}${part(shared - EXCERPT)}`, [`${part(shared)}${tail}`, parted]], width);
}

/** @type {(title: string, shifts: Shift[], fill: string, largest: number, width: number) => Block} */
function shiftsBlock(title, shifts, fill, largest, width) {
  const [left, rowHeight] = [100, 17];
  const bars = shifts.slice(0, MOST_SHIFTS).map(({ word, baseline, edited }, row) => {
    const [change, y] = [Math.abs(edited - baseline), row * rowHeight];
    const length = (change / largest) * (width - left - 50);
    return [
      text(left - 6, y + 10, clip(word, left - 6), { "text-anchor": "end" }),
      rect(left, y, length, 12, { fill }),
      text(left + length + 5, y + 10, signed(edited - baseline, 2)),
    ];
  });
  return stack(
    heading(title, width),
    bars.length ? { height: bars.length * rowHeight, marks: bars } : paragraph(["none"], width),
  );
}

/** @type {Kind} */
export const editFigure = {
  name: "Edited against unedited",
  needs: ({ store: { pair, lensView } }) => (pair ? rereadings(Object.values(pair), [lensView]) : []),
  draw(subject) {
    const { store, session, cursor } = subject;
    const { pair, lensView } = store;
    if (!pair) return "This turn has no run with other edits to compare with.";
    const turns = [pair.baseline, pair.edited];
    const positions = turns.flatMap((turn) => counterpart(turn, cursor) ?? []);
    if (positions.length < 2) return "Only one of the two runs has a token here. Move to an earlier one.";
    const lacking = positions.find((position) => !lensView.at(position));
    if (lacking) return absenceLabel(store, lacking.turn, lensView);

    const parting = partingOf(pair);
    const scenes = positions.map((position) => ({ lensView, position }));
    const size = cloudSize(subject, scenes, columnWidth(2, PAIR_WIDTH));
    const [width, fullWidth] = [size.width, rowWidth(2, size.width)];
    const others = [lensView.thoughts(positions[1]), lensView.thoughts(positions[0])];
    const { gained, lost, tokens } = shiftsOf(lensView, pair);
    const largest = Math.max(...[...gained, ...lost].map(({ baseline, edited }) => Math.abs(edited - baseline)));
    const sides = [
      turns.map((turn) => stack(heading(runName(turn), width), replyBlock(turn, parting, width))),
      positions.map((position, side) =>
        stack(
          paragraph([`After ${quotedToken(position)}:`], width),
          cloudBlock(subject, scenes[side], size, others[side]),
        ),
      ),
      [
        shiftsBlock("Words lost", lost, colour("loss"), largest, width),
        shiftsBlock("Words gained", gained, colour("edit"), largest, width),
      ],
    ].map((blocks) => sideBySide(blocks, fullWidth));

    const readouts = positions.flatMap((position, side) =>
      cloudRows(subject, lensView, position, others[side]).map((row) => ({
        measure: "probability",
        run: runName(position.turn),
        ...row,
      })),
    );
    const presences = [...lost, ...gained].flatMap(({ word, baseline, edited }) =>
      [baseline, edited].map((p, side) => ({
        measure: "summed probability",
        run: runName(turns[side]),
        ...placeColumns(session, lensView, undefined),
        word,
        // A sum of nothing means that the word was never recorded in that run, which is not zero.
        p: p || null,
      })),
    );
    return {
      width: fullWidth,
      body: stack(sides[0], sides[1], cloudLegend(cursor, fullWidth, "not among the other run's strongest"), sides[2]),
      title: "An edited run against its baseline.",
      caption: [
        parting === null
          ? "The runs have the same tokens."
          : `The runs part at position ${parting}, where the bold text starts.`,
        `The clouds are at position ${cursor.frame.pos}.`,
        HOW_TO_READ,
        `Bars are the change in probability, summed over the ${counted(tokens, "token")} that the runs share, counting a word only where it was recorded.`,
        editsOf(pair.baseline).length > 0 && `The baseline's own edits: ${editsLabel(editsOf(pair.baseline))}.`,
        vocabularySentence(subject, lensView),
        ...provenance(subject, [lensView], [cursor], pair.edited),
      ],
      rows: [...readouts, ...presences],
    };
  },
};
