// The chosen word: its reading here, its peak and its history, and what can be done with it.
/** @import { Intervention } from "../generated/protocol" */
/** @import { App, View } from "../main.js" */
/** @import { LayerReading } from "../state/lookup.js" */
/** @import { LensView } from "../state/lens-view.js" */
/** @import { Position } from "../state/session.js" */
/** @import { Store } from "../state/store.js" */
import { isSet, nameOf } from "../state/concepts.js";
import { draftAdding } from "../state/edits.js";
import { isRanked, recordedAt, shadeOf, strongest } from "../state/lookup.js";
import { changes } from "../state/memo.js";
import { missingWatch } from "../state/questions.js";
import { spellingOf } from "../state/selection.js";
import { isBackground, tagOf } from "../state/tags.js";
import { historyOfWord } from "../state/trace.js";
import { exactName } from "../state/vocabulary.js";
import { beginDrawing, columnsOf, palette, surfaceKey } from "./canvas.js";
import { completionsPainter } from "./completions.js";
import { byId, facts, fill, h, setPressed, setText, watchSize } from "./dom.js";
import { counted, lensLabel, phaseOf, readingLabel, spellingLabel, tagLabel, tokenLabel } from "./format.js";
import { pinWords } from "./pins.js";

/**
 * Bars from 0 to 100%, or by rank. A token where the word was not recorded gets no bar, and a recorded one is never invisible.
 * @type {(size: {width: number, height: number}, stops: Position[], readings: (LayerReading | undefined)[]) => void}
 */
function drawSparkline(size, stops, readings) {
  const heights = readings.map((one) => (one ? (isRanked(one) ? shadeOf(one) : Number(one.p)) : -1));
  const context = beginDrawing(byId("sparkline", HTMLCanvasElement), size);
  for (const { x, width, start, end } of columnsOf({ first: 0, count: stops.length }, size.width, 1.5)) {
    const highest = Math.max(...heights.slice(start, end));
    if (highest < 0) continue;
    const height = Math.max(2, highest * size.height);
    context.fillStyle = palette()[phaseOf(stops[start])];
    context.fillRect(x, size.height - height, width > 3 ? width - 1 : width, height);
  }
}

/** @type {(lensView: LensView, reading: LayerReading | undefined) => string} */
function placeLabel({ outputLayer }, reading) {
  if (!reading) return "not recorded";
  const { layer, p, rank, member } = reading;
  const where = layer === outputLayer ? "as the next token" : `at layer ${layer}`;
  const value = p === null ? readingLabel({ member, rank }) : readingLabel({ member, p });
  return `${value} ${where}${rank && p !== null ? `, ${readingLabel({ rank })}` : ""}`;
}

/**
 * What an edit of the inspected word has to name to act on the token that is shown: at the cursor, or else at its peak.
 * @param {Store} store
 */
export function wordToEdit({ subject, lenses, depth, state: { cursor }, revealed }) {
  if (!subject) return undefined;
  if (subject.token) return exactName(subject.token);
  const peaks = [cursor ? [cursor] : [], revealed].flatMap((positions) =>
    lenses.map((lensView) => historyOfWord(lensView, positions, subject, depth).peak),
  );
  const token = peaks.find(Boolean)?.reading.token;
  return token ? exactName(token) : (subject.watchedAs ?? subject.word);
}

/** @param {App} app */
function bindActions({ store, chat, asker }) {
  /** @param {Intervention["op"]} op */
  function edit(op) {
    const word = wordToEdit(store);
    if (!word || !store.turn) return;
    const draft = draftAdding(store.turn, { op, word });
    if (op === "swap") store.update({ draft, refusal: null, word: null });
    else chat.rerun(draft.turn, draft.edits);
  }
  const edits = /** @type {const} */ ([
    ["swap-this", "swap"],
    ["remove-this", "ablate"],
    ["amplify-this", "steer"],
  ]);
  for (const [id, op] of edits) byId(id).onclick = () => edit(op);
  byId("watch-this").onclick = () => {
    const { subject, state } = store;
    if (subject?.watchedAs) store.update({ pins: state.pins.filter((pin) => pin !== subject.watchedAs) });
    else if (subject) pinWords(store, [subject.token ? exactName(subject.token) : subject.word]);
  };

  /** @param {() => Position[]} positions */
  const watching = (positions) => () => {
    const watchedAs = store.subject?.watchedAs;
    return watchedAs === undefined
      ? []
      : store.lenses.map((lensView) => missingWatch(positions(), lensView, [watchedAs]));
  };
  asker.want(watching(() => store.turn?.positions ?? []));
  asker.want(
    watching(() => store.timeline.stops),
    { background: true },
  );

  return () => {
    const { recording } = store.state;
    const canEdit = store.hasModel && recording === null;
    byId("watch-this").hidden = !store.hasModel;
    setPressed(byId("watch-this"), store.subject?.watchedAs !== undefined);
    for (const [id] of edits) Object.assign(byId(id), { hidden: !canEdit, disabled: !chat.canSend });
  };
}

/** @type {View} */
export function inspectorView(app) {
  const { store, player } = app;
  const size = watchSize(byId("sparkline"), () => store.update());
  const renderActions = bindActions(app);
  const toPeak = h("button", { title: "Go to the peak" });
  const paintCompletions = completionsPainter(app);
  const score = h("span", { title: "Standard deviations above what this lens gives it in unrelated text" });
  const [here, hereBeside, standing] = [h("span"), h("span"), h("span")];
  byId("close-inspector").onclick = () => store.update({ word: null });

  const [historyChanged, cursorChanged, actionsChanged] = [changes(), changes(), changes()];
  return () => {
    const { cursor, running, session } = store.state;
    const { timeline, revealed, lensView, beside, subject, depth } = store;
    byId("inspector").hidden = !subject;
    if (!subject || !session) return;
    const { word, isToken, watchedAs } = subject;
    paintCompletions();
    if (actionsChanged(watchedAs, store.hasModel, app.chat.canSend, session)) renderActions();
    if (historyChanged(subject, lensView, beside, depth, revealed, surfaceKey(size))) {
      const { readings, count, peak } = historyOfWord(lensView, revealed, subject, depth);
      const spelling = watchedAs === undefined ? undefined : spellingOf(session, watchedAs);
      const record = isToken === (lensView.vocabulary === "tokens") && store.records.get(word);
      setText(byId("inspected"), nameOf(watchedAs ?? word));
      setText(toPeak, peak ? `${placeLabel(lensView, peak.reading)}, on “${tokenLabel(peak.position)}”` : "");
      toPeak.onclick = () => peak && player.seek(peak.position);
      const rows = facts([
        ["Tracked", spelling?.split && `only its start, ${spelling.tracked.join(", ")}`],
        ["Read as", (spelling?.phrase || spelling?.members) && spellingLabel(spelling)],
        ["Here", here],
        ["Score", peak?.reading.score !== undefined && score],
        [beside ? lensLabel(session.hello, beside.lens) : "", beside && hereBeside],
        ["In the text", standing],
        ["Peak", peak ? toPeak : "not recorded on this branch"],
        ["Depth", record && `${Math.round(record.peak.d * 100)}% at its peak (mean)`],
        [peak?.reading.rank ? "Watched" : "Recorded", peak && `at ${counted(count, "token")}`],
      ]);
      fill(byId("inspector-facts"), ...rows);
      drawSparkline(size, revealed, readings);
    }
    const held = store.view === "terrain" ? store.state.layer : null;
    if (cursorChanged(subject, lensView, beside, depth, held, cursor, timeline, running) && cursor) {
      /** @param {LensView} lens */
      const readingHere = (lens) => {
        const readings = recordedAt(lens, cursor, subject);
        return readings.find(({ layer }) => layer === held) ?? strongest(lens, readings, depth);
      };
      const reading = readingHere(lensView);
      setText(here, placeLabel(lensView, reading));
      if (beside) setText(hereBeside, placeLabel(beside, readingHere(beside)));
      const deviations = reading?.score?.toFixed(1).replace("-", "−");
      const isQuiet = isBackground(lensView, cursor, word);
      setText(
        score,
        deviations ? `${deviations} SD here${isQuiet ? ", which is background" : ""}` : "not recorded here",
      );
      // A set stands to the text as its best member does.
      const name = isSet(word) ? reading?.member : word;
      const tag = name && tagOf(lensView.in(isToken ? "tokens" : "words"), cursor, isToken ? word : name.toLowerCase());
      setText(
        standing,
        tag ? tagLabel(isQuiet && tag.kind === "never" ? { kind: "background" } : tag, cursor, running) : "not known",
      );
    }
  };
}
