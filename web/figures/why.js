// Why a token was said: the flow from the text through the words to the token, and the removals that check it.
/** @import { Cause, Why } from "../generated/protocol" */
/** @import { Look } from "../views/why-flow.js" */
/** @import { Kind } from "./figure.js" */
/** @import { Block } from "./paper.js" */
import { positionAt } from "../state/comparison.js";
import { missingWhy } from "../state/questions.js";
import { leadingCause, probabilityAfter, shownCauses, whyOf } from "../state/why.js";
import { palette } from "../views/canvas.js";
import { absenceLabel, signed } from "../views/format.js";
import { drawFlow, drawRemoval, roomForCauses } from "../views/why-flow.js";
import { causeSentences, NO_CAUSES, randomLabel, withoutLabel, wordLabel } from "../views/why-wording.js";
import { placeColumns, provenance, quotedToken, tokenSentence } from "./caption.js";
import { boxKey, clip, colour, dotKey, keyWith, legend, paragraph, SANS, stack, WIDTH } from "./paper.js";
import { line, moved, text } from "./svg.js";

const FLOW_HEIGHT = 350;
const ROW_HEIGHT = 21;
const PLOT = { left: 100, width: 240 };

/** @type {(width: number, height: number) => Look} */
const lookAt = (width, height) => ({
  width,
  height,
  ink: (name) => (name === "stage" ? "#ffffff" : colour(name)),
  serif: palette().serif,
  sans: SANS,
});

/** @type {(why: Why, causes: Cause[]) => Block} */
function removalsBlock(why, causes) {
  /** @type {[title: string, right: number, value: (cause: Cause) => string][]} */
  const columns = [
    ["estimate", 410, ({ estimate }) => signed(estimate, 2)],
    ["measured", 485, ({ measured }) => (measured == null ? "not tried" : signed(measured, 2))],
    ["without it", 570, (cause) => withoutLabel(why, cause)],
    ["random removals", WIDTH, (cause) => randomLabel(why, cause)],
  ];
  const end = { "text-anchor": "end" };
  const head = [
    text(PLOT.left, 10, "help to the token's log-odds, in nats", { fill: colour("muted") }),
    columns.map(([title, right]) => text(right, 10, title, { ...end, fill: colour("muted") })),
    line(0, 16, WIDTH, 16, { stroke: "#d8d8d8" }),
  ];
  const rows = causes.map((cause, i) =>
    moved(
      0,
      16 + (i + 0.5) * ROW_HEIGHT,
      text(
        0,
        4,
        clip(wordLabel(cause), PLOT.left - 8),
        cause.said ? {} : { fill: colour("unspoken"), "font-style": "italic" },
      ),
      moved(PLOT.left, 0, drawRemoval(cause, causes, lookAt(PLOT.width, ROW_HEIGHT))),
      columns.map(([, right, value]) => text(right, 4, value(cause), end)),
    ),
  );
  return { height: 16 + causes.length * ROW_HEIGHT, marks: [head, rows] };
}

/** @type {Kind} */
export const whyFigure = {
  name: "Why it said that",
  needs: ({ store: { explained } }) => (explained ? [missingWhy(explained)] : []),
  draw(subject) {
    const { store, session } = subject;
    const [token, main] = [store.explained, session.lensView("main", "english")];
    if (!token || store.holds(token)) return "Click a token of a reply first.";
    const why = whyOf(token);
    if (!why) return absenceLabel(store, token.turn, main, "Why this token was said");
    const picked = why.causes.find(({ word }) => word === store.state.cause);
    const chosen = picked ?? leadingCause(why);
    if (!chosen) return NO_CAUSES;

    const causes = shownCauses(why, roomForCauses(WIDTH), picked);
    const [claim, evidence] = causeSentences(why, token, chosen);
    const scene = { why, token, causes, chosen, layers: session.hello.layers };
    const keys = [
      boxKey("helped", { fill: colour("edit"), opacity: 0.6 }),
      boxKey("hindered", { fill: colour("loss"), opacity: 0.6 }),
      dotKey("measured by removing the word", { fill: colour("edit") }, 4.5),
      keyWith("a random removal of the same size", 2, line(1, -7, 1, 7, { stroke: colour("muted") })),
    ];
    const sources = causes.flatMap(({ cells }) => cells.flatMap(([pos]) => positionAt(token.turn, pos) ?? []));
    return {
      width: WIDTH,
      body: stack(
        {
          height: 24,
          marks: [
            text(0, 22, `Why did it say ${quotedToken(token)}?`, { "font-family": palette().serif, "font-size": 24 }),
          ],
        },
        paragraph([[`${claim} `, { "font-weight": "bold" }], evidence], WIDTH),
        { height: FLOW_HEIGHT, marks: drawFlow(scene, lookAt(WIDTH, FLOW_HEIGHT)) },
        removalsBlock(why, causes),
        legend(keys, WIDTH),
      ),
      title: `Why the model said ${quotedToken(token)}.`,
      caption: [
        "Each ribbon runs from the tokens where a word arose, through the layers where it counted, to the token that was said. Ribbons and bars are the gradient's estimate.",
        ...(why.notes ?? []),
        tokenSentence(token),
        ...provenance(subject, [main], sources, token.turn),
      ],
      rows: why.causes.map(({ word, said, estimate, measured, random, pos, layer }) => ({
        ...placeColumns(session, main, token),
        ...{ word, said: +said, estimate, measured, word_pos: pos, layer },
        random_min: random?.length ? Math.min(...random) : null,
        random_max: random?.length ? Math.max(...random) : null,
        p: why.p,
        p_without: measured == null ? null : Number(probabilityAfter(why, measured).toPrecision(5)),
      })),
    };
  },
};
