// The page's side of the cases that tests/protocol/test_measures.py puts to Python.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { pairOf, partingOf, shiftsOf } from "../../web/state/comparison.js";
import { conceptsIn, membersOf, nameOf } from "../../web/state/concepts.js";
import { highlightsOf } from "../../web/state/highlights.js";
import { rerunRequest } from "../../web/state/request.js";
import { instrumentDifference, Session, sameInstrument } from "../../web/state/session.js";
import { DEFAULT_SETTINGS } from "../../web/state/store.js";
import { tagOf } from "../../web/state/tags.js";
import { isFunctionWord, stemOf } from "../../web/state/vocabulary.js";

const CASES = JSON.parse(readFileSync(new URL("../fixtures/measures.json", import.meta.url), "utf8"));

function eventsOf({ prompt, reply = [], settings, reason = "stop", ...user }) {
  const frames = [...prompt, ...reply].map((token, pos) => {
    const { text, thoughts = {}, ...fields } = typeof token === "string" ? { text: token } : token;
    const phase = pos < prompt.length ? { phase: "reading", tok: text } : { phase: "thinking", out: text };
    const words = Object.entries(thoughts).map(([w, reading]) => {
      const [p, score, background] = [reading].flat();
      return { w, p, score, background, d: 0, prof: [[0, p]] };
    });
    return { type: "frame", pos, id: text.codePointAt(text.length - 1) ?? 0, thoughts: words, ...phase, ...fields };
  });
  const opening = { type: "user", text: "", settings: { ...CASES.settings, ...settings }, ...user };
  return [opening, ...frames, { type: "done", text: "", reason }];
}

function open({ turns, vocabulary = "english" }) {
  const session = Session.from([CASES.hello, ...turns.flatMap(eventsOf)]);
  return { session, turn: session.turns.at(-1), lensView: session.lensView("main", vocabulary) };
}

test("stems", () => {
  for (const [word, stem] of Object.entries(CASES.stems)) assert.equal(stemOf(word), stem);
});

test("function words", () => {
  assert.deepEqual([...CASES.function_words, ...CASES.content_words].filter(isFunctionWord), CASES.function_words);
});

for (const { name, said, never, ...given } of CASES.mentions) {
  test(`never said: ${name}`, () => {
    const { turn, lensView } = open(given);
    const isNeverSaid = (word) => tagOf(lensView, turn.positions[0], word).kind === "never";
    assert.deepEqual([...said, ...never].filter(isNeverSaid), never);
  });
}

for (const { name, expected, ...given } of CASES.comparisons) {
  test(`two runs compared: ${name}`, () => {
    const { session, turn, lensView } = open(given);
    const pair = pairOf(session, turn);
    const { gained, lost } = shiftsOf(lensView, pair);
    const found = {
      baseline: pair.baseline.user.turn,
      parting: partingOf(pair),
      gained: gained.map(({ word }) => word),
      lost: lost.map(({ word }) => word),
      baseline_of_another_edit: rerunRequest(turn, DEFAULT_SETTINGS, CASES.hello).baseline,
    };
    assert.deepEqual(found, expected);
  });
}

for (const { change, same_through } of CASES.instruments) {
  test(`what makes another instrument: ${Object.keys(change)}`, () => {
    const isSame = (lens) => sameInstrument(CASES.hello, { ...CASES.hello, ...change }, lens);
    assert.deepEqual(["main", "second"].filter(isSame), same_through);
    assert.equal(isSame(undefined), same_through.length === 2);
  });
}

test("a quick lens is known by its recipe", () => {
  for (const { difference, lenses } of CASES.quick_lenses) {
    const hellos = lenses.map((one) => ({ ...CASES.hello, lens: { source: "quick", kind: "quick", ...one } }));
    assert.deepEqual(instrumentDifference(...hellos, "main") ?? null, difference);
  }
});

for (const { name, expected, ...given } of CASES.unspoken) {
  test(`unspoken: ${name}`, () => {
    const { turn, lensView } = open(given);
    const found = highlightsOf(lensView, turn).unspoken.map(({ thought, position }) => [thought.w, position.step]);
    assert.deepEqual(found, expected.slice(0, 4));
  });
}

test("concepts", () => {
  for (const { text, name, members } of CASES.concepts)
    assert.deepEqual([nameOf(text), membersOf(text)], [name, members]);
  const typed = ["New York", 'odd={"1,000", "}", b}', "北京"];
  assert.deepEqual(conceptsIn(` ${typed[0]}, ${typed[1]}，${typed[2]},`), typed);
});
