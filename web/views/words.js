// Every recorded word of the conversation, by presence.
/** @import { View } from "../main.js" */
/** @import { WordRecord } from "../state/words.js" */
import { subjectOf } from "../state/lookup.js";
import { changes, memo } from "../state/memo.js";
import { peakLayer } from "../state/readout.js";
import { isFunctionWord } from "../state/vocabulary.js";
import { recordOf, unspokenAt, wordRecords } from "../state/words.js";
import { arrange, byId, classes, h, setPressed, setText } from "./dom.js";
import { counted } from "./format.js";

const ROWS = 50;

/** @param {number} presence */
const presenceLabel = (presence) => (presence < 0.005 ? "<0.01" : presence.toFixed(2));

/** @type {View} */
export function wordsView({ store, player }) {
  const search = byId("word-search", HTMLInputElement);
  search.oninput = () => store.update();

  const besideRecords = memo(wordRecords);
  const lastHeading = byId("words-last");
  const { title: countTitle } = lastHeading;

  const rows = Array.from({ length: ROWS }, () => {
    const button = h("button");
    const cells = [h("td"), h("td"), h("td")];
    const row = h("tr", {}, h("th", { scope: "row" }, button), ...cells);
    return { row, button, cells };
  });

  /** @type {(record: WordRecord, i: number) => HTMLElement} */
  function rowFor(record, i) {
    const { word, presence, peak, count, position } = record;
    const { row, button, cells } = rows[i];
    const { lensView, beside } = store;
    const unspoken = unspokenAt(lensView, record);
    row.onclick = () => {
      player.seek((store.state.unspokenOnly && unspoken) || position);
      store.inspect(word);
    };
    button.value = word;
    button.title = record.isBackground ? "Background: the lens shows it for unrelated text too" : "";
    setText(button, word);
    setPressed(button, word === store.state.word);
    const other = beside && besideRecords(beside, store.revealed).get(word);
    row.className = classes("", { unspoken: !!unspoken, quiet: record.isBackground, only: !!beside && !other });
    setText(cells[0], presenceLabel(presence));
    setText(cells[1], `${peakLayer(peak)}`);
    setText(cells[2], beside ? (other ? presenceLabel(other.presence) : "–") : `${count}`);
    return row;
  }

  const changed = changes();
  return () => {
    const { panel, unspokenOnly, word, pins } = store.state;
    const query = search.value.trim().toLowerCase();
    const { lensView, beside } = store;
    if (panel !== "words" || !changed(store.revealed, lensView, beside, unspokenOnly, query, word)) return;
    setText(lastHeading, beside ? "Beside" : "Count");
    lastHeading.title = beside ? "Presence through the other lens" : countTitle;
    const typed = lensView.vocabulary === "tokens" ? search.value.trim() : query;
    const subject = typed && !store.records.has(typed) && subjectOf(typed, typed, lensView.vocabulary, pins);
    const faint = subject && recordOf(lensView, store.revealed, subject);
    const found = [...store.records.values(), ...(faint ? [faint] : [])]
      .filter((record) => (query ? record.word.toLowerCase().includes(query) : !isFunctionWord(record.word)))
      .filter((record) => !unspokenOnly || unspokenAt(lensView, record))
      .sort((a, b) => +a.isBackground - +b.isBackground || b.presence - a.presence);
    arrange(byId("word-rows"), found.slice(0, ROWS).map(rowFor));
    const kind = unspokenOnly ? "unspoken word" : "word";
    const none = query ? `No such ${kind} was recorded. That is not zero: only each layer's strongest are kept.` : "";
    const more = found.length > ROWS ? `The first ${ROWS} of ${found.length.toLocaleString("en")}.` : "";
    const unread = store.timeline.stops.filter((position) => !lensView.at(position)).length;
    const gap = unread ? ` Left out: ${counted(unread, "token")} not recorded through this lens and vocabulary.` : "";
    setText(byId("words-note"), (found.length ? more : none) + gap);
  };
}
