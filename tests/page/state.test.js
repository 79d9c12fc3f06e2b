// What the page computes from a session, which needs no browser. `npm run check` runs these.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { partingOf, shiftsOf, sweepMap } from "../../web/state/comparison.js";
import { editsOf } from "../../web/state/edits.js";
import { tellingMoment } from "../../web/state/highlights.js";
import { throughLayers, throughTokens } from "../../web/state/paths.js";
import { missingReading, sourceOf } from "../../web/state/questions.js";
import { textOf } from "../../web/state/reasoning.js";
import { chatRequest, rerunRequest } from "../../web/state/request.js";
import { withPins } from "../../web/state/selection.js";
import { Session, sameInstrument } from "../../web/state/session.js";
import { DEFAULT_SETTINGS } from "../../web/state/store.js";
import { isUnspoken, shownThoughts, tagOf } from "../../web/state/tags.js";
import { DEFAULT_VIEW, openingView, readView, spellView } from "../../web/state/view-state.js";
import { checkOf, keyTokenOf, leadingCause, probabilityAfter, sharesOf, shownCauses } from "../../web/state/why.js";
import { editName, spellingLabel } from "../../web/views/format.js";

const HELLO = {
  type: "hello",
  n_layers: 4,
  layers: [0, 2],
  lenses: ["main", "logit"].map((name) => ({ name, shown: [0, 2], layers: [0, 1, 2, 3] })),
};

/** A token is its text, or the fields of its frame. */
function turn(message, reply, user = {}, reason = "stop") {
  const tokens = [...message, ...reply].map((token) => (typeof token === "string" ? { text: token } : token));
  const frames = tokens.map(({ text, ...fields }, pos) => {
    const phase = pos < message.length ? { phase: "reading", tok: text } : { phase: "thinking", out: text };
    return { type: "frame", pos, id: text.codePointAt(text.length - 1) ?? 0, thoughts: [], ...phase, ...fields };
  });
  const textOf = (part) => part.map(({ text }) => text).join("");
  const done = { type: "done", text: textOf(tokens.slice(message.length)), reason };
  return [{ type: "user", turn: "a", text: textOf(tokens.slice(0, message.length)), ...user }, ...frames, done];
}

function tagsAt(events, vocabulary, frame, words) {
  const session = Session.from([HELLO, ...events]);
  return words.map((word) => tagOf(session.lensView("main", vocabulary), session.positions[frame], word).kind);
}

test("digits are tagged where they stand, inside numbers too", () => {
  const sum = turn(["1", "2", " +", " 5", " ="], [" ", "1", "7"]);
  assert.deepEqual(tagsAt(sum, "words", 4, ["2", "7", "17", "8", "five"]), ["echo", "later", "later", "never", "echo"]);
  assert.deepEqual(tagsAt(sum, "words", 5, ["1", "17", "seventeen"]), ["next", "next", "next"]);
});

test("Chinese words are found without spaces, and so are Latin ones among them", () => {
  const events = [
    ...turn(["中国的", "首都", "iPhone", "吗"], ["是", "北", "京"]),
    ...turn(["好"], [], { turn: "b", parent: "a" }),
  ];
  const words = ["中国", "北京", "上海", "iphone"];
  assert.deepEqual(tagsAt(events, "words", 4, words), ["echo", "next", "never", "echo"]);
  assert.deepEqual(tagsAt(events, "words", 7, words), ["echo", "echo", "never", "echo"]);
});

test("raw tokens match token for token, and whole words whatever their case", () => {
  const bytes = [
    { text: "", bytes: "20 e7" },
    { text: "猫", bytes: "8c ab" },
  ];
  const events = turn(["Paris", " running", "."], ["\n", ...bytes, "ing"]);
  const tokens = ["↵", "␣paris", ".", "ing", "␣<0xE7>", "猫", "⇥", "run", "(", "<U+10FFFF>"];
  const kinds = ["next", "echo", "echo", "later", "later", "later", "never", "never", "never", "never"];
  assert.deepEqual(tagsAt(events, "tokens", 2, tokens), kinds);
  const session = Session.from([HELLO, ...events]);
  const unspoken = ["(", "␣of", "<|im_end|>", "␣Rome"].map((token) =>
    isUnspoken(session.lensView("main", "tokens"), session.positions[0], token),
  );
  assert.deepEqual(unspoken, [false, false, false, true]);
});

test("a word ignites where it first reaches the top ten, and peaks where it is likeliest", () => {
  const rows = [
    { pos: 0, watch: { x: { p: [0.001, 0.002, 0.001, 0.001], rank: [900, 11, 50, 70] } } },
    { pos: 1, watch: { x: { p: [0.001, 0.01, 0.3, 0.2], rank: [500, 10, 2, 1] } } },
  ];
  const watched = { type: "watched", turn: "a", lens: "logit", layers: [0, 1, 2, 3], spellings: [], rows };
  const session = Session.from([HELLO, ...turn(["a", "b"], ["c"]), watched]);
  const [logit, { positions }] = [session.lensView("logit", "english"), session];
  const layersOf = ({ ignition, peak }) => [ignition?.layer, peak?.layer];
  assert.deepEqual(layersOf(throughLayers(logit, positions[1], "x", "all")), [1, 2]);
  assert.deepEqual(layersOf(throughLayers(logit, positions[1], "x", "shown")), [2, 2]);
  assert.deepEqual(layersOf(throughLayers(logit, positions[0], "x", "all")), [undefined, 1]);
  const { points, ignition } = throughTokens(logit, positions, "x", "all");
  assert.deepEqual([points.map(({ rank }) => rank), ignition.position], [[11, 2], positions[1]]);
  assert.deepEqual(throughTokens(session.lensView("main", "english"), positions, "x", "all").points, []);
});

test("only what is missing is asked for, one unbroken run at a time", () => {
  const rows = [{ pos: 2, thoughts: [], cells: [[], []], next: [] }];
  const reading = { type: "reading", turn: "a", lens: "logit", vocabulary: "english", layers: [0, 2], rows };
  const session = Session.from([HELLO, ...turn(["a", "b", "c"], ["d"]), reading]);
  const range = (lens, positions, wanted) => {
    const question = missingReading(positions, session.lensView(lens, "english"), wanted);
    return question && [question.from_pos, question.to_pos];
  };
  assert.deepEqual(range("logit", session.positions), [0, 1]);
  assert.deepEqual(range("logit", session.positions.slice(2)), [3, 3]);
  assert.deepEqual(range("main", session.positions), null);
  assert.deepEqual(range("main", session.positions, { cells: true }), [0, 3]);
});

test("runs part at their first different token, or where only one has ended", () => {
  const pairOf = (first, second, reason) => {
    const { turns } = Session.from([HELLO, ...turn(["q"], first), ...turn(["q"], second, { turn: "b" }, reason)]);
    return { baseline: turns[0], edited: turns[1] };
  };
  assert.equal(partingOf(pairOf(["a", "b"], ["a", "c"])), 2);
  assert.equal(partingOf(pairOf(["a", "b"], ["a", "b"])), null);
  assert.equal(partingOf(pairOf(["a", "b"], ["a"])), 2);
  assert.equal(partingOf(pairOf(["a", "b"], ["a"], "cancelled")), null);

  const holding = (text, w, p) => ({ text, thoughts: [{ w, p, prof: [[0, p]] }] });
  const pair = pairOf([holding("a", "france", 0.5), holding("b", "late", 1)], [holding("a", "italy", 0.25), "c"]);
  assert.deepEqual(shiftsOf(new Session(HELLO).lensView("main", "english"), pair), {
    gained: [{ word: "italy", baseline: 0, edited: 0.25 }],
    lost: [{ word: "france", baseline: 0.5, edited: 0 }],
    tokens: 2,
  });
});

test("a sweep's map is in log-odds, and stays finite at 0 and 1", () => {
  const { rows, reach } = sweepMap({ bands: [[0]], positions: [1, 2], p: [[0.75], [1]], whole: [0.5, 0], clean: 0.5 });
  assert.deepEqual(
    rows.map(({ cells }) => cells[0].change),
    [Math.log(3), 0],
  );
  assert.ok(Number.isFinite(reach));
});

test("any view survives an address, and nonsense in one is ignored", () => {
  const parts = ["&", "=", "#", "+", "%", ",", " ", "猫", "␣", "pin", "a"];
  let seed = 1;
  const any = (choices) => {
    seed = (seed * 48271) % 2147483647;
    return choices[seed % choices.length];
  };
  const session = Session.from([
    HELLO,
    ...turn(["a"], ["b"], { spellings: [{ word: "watched", tracked: [] }] }),
    ...turn(["c"], ["d"], { turn: "b", parent: "a" }),
    ...turn(["c"], ["e"], { turn: "c", parent: "a", baseline: "b", settings: { vocabulary: "tokens" } }),
  ]);
  const { turns, positions } = session;
  const text = () => any(parts) + any(parts);
  for (let i = 0; i < 500; i++) {
    const [leaf, word] = [any(turns.slice(1)), any([null, text()])];
    const view = {
      ...DEFAULT_VIEW,
      leaf,
      cursor: any([null, positions[1], leaf.positions[0]]),
      span: any([null, { first: positions[0], last: positions[1], layers: any([null, [0, 2]]) }]),
      word,
      token: word && any([null, word, text()]),
      sweep: any([null, `3 ${text()}`]),
      view: any(["cloud", "grid", "compare"]),
      vocabulary: any(["english", "tokens"]),
      tab: any(["thoughts", "sweep"]),
      beside: any([null, "logit"]),
      layer: any([null, 0, 17]),
      unspokenOnly: any([true, false]),
      pins: withPins([], Array.from({ length: any([0, 1, 3]) }, text)),
    };
    for (const usual of [DEFAULT_VIEW, openingView(session)]) {
      assert.deepEqual(readView(session, spellView(session, view), usual), { view, problem: null });
    }
  }
  const nonsense = "view=x&lens=&layer=-1&constructor=1&branch=z&block=1-2&unspoken=0";
  assert.deepEqual(readView(session, nonsense, DEFAULT_VIEW).view, { ...DEFAULT_VIEW, leaf: turns[2] });
});

const ALIKE = JSON.parse(readFileSync(new URL("../protocol/alike.json", import.meta.url), "utf8"));

test("a reply is divided into reasoning and answer as in Python, and history holds only the answer", () => {
  for (const { lead_in = "", raw = false, text, answer, reasoning } of ALIKE.replies) {
    const prompt = ["<think>", { text: `assistant\n${lead_in}`, template: true }];
    const [first] = Session.from([HELLO, ...turn(prompt, [text], { settings: { raw } })]).turns;
    assert.deepEqual([textOf("answer", first), textOf("reasoning", first)], [answer, reasoning]);
    if (!raw) assert.equal(chatRequest("b", first, DEFAULT_SETTINGS, HELLO).messages[1].content, answer);
  }
});

test("the output block is drawn, but is no reading of the lens, as in Python", () => {
  for (const { name, layers, tracks, peak: expected } of ALIKE.peaks) {
    const tokens = tracks.map((x) => ({ text: "a", watch: { x } }));
    const session = Session.from([{ type: "hello", n_layers: 4, layers }, ...turn(tokens, [])]);
    const lensView = session.lensView("main", "english");
    const { points, peak, ignition } = throughTokens(lensView, session.positions, "x", "shown");
    const byLayer = session.positions.map((position) => throughLayers(lensView, position, "x", "shown"));
    const lit = byLayer.flatMap((path) => path.ignition?.layer ?? []);
    const found = {
      best_rank: Math.min(...points.map(({ rank }) => rank)),
      best_p: peak.p,
      peak_layer: peak.layer,
      peak_pos: peak.position.frame.pos,
      ignition_layer: lit.length ? Math.min(...lit) : null,
      ignition_pos: ignition?.position.frame.pos ?? null,
    };
    assert.deepEqual(found, expected, name);
    assert.equal(byLayer[0].points.length, layers.length);
  }
});

test("a rerun keeps a length that was set, and otherwise leaves reasoning its room", () => {
  const lengthOf = (settings) => {
    const [first] = Session.from([HELLO, ...turn(["a"], ["b"], { settings })]).turns;
    return rerunRequest(first, { ...DEFAULT_SETTINGS, max_tokens: 7 }, HELLO).max_tokens;
  };
  assert.deepEqual(
    [lengthOf({ max_tokens: 220 }), lengthOf({ max_tokens: 220, reasoning_tokens: 0 })],
    [220, undefined],
  );
});

test("a stored swap that does not say how it ran is named and asked about as going both ways", () => {
  const swap = { op: "swap", word: "a", to: "b" };
  const interventions = [swap, { ...swap, both_ways: false }, { op: "ablate", word: "c" }];
  const [first] = Session.from([HELLO, ...turn(["a"], ["b"], { settings: { interventions } })]).turns;
  assert.deepEqual(editsOf(first).map(editName), ["a ⇄ b", "a → b", "remove c"]);
  assert.deepEqual(sourceOf(first).interventions, [{ ...swap, both_ways: true }, ...interventions.slice(1)]);
});

test("a quantised model is not the same as the one that it was made from", () => {
  assert.ok(sameInstrument(HELLO, { ...HELLO }));
  assert.ok(!sameInstrument(HELLO, { ...HELLO, quantization: "nf4" }));
});

test("a phrase peaks at its best score, and has no probability at any depth", () => {
  const track = { p: [null, null, null, null], rank: [50, 2, 7, 1], score: [1, 5, 3, 9] };
  const rows = [{ pos: 0, watch: { "New York": track } }];
  const watched = { type: "watched", turn: "a", lens: "main", layers: [0, 1, 2, 3], spellings: [], rows };
  const session = Session.from([HELLO, ...turn(["Hi"], []), watched]);
  const peaks = ["shown", "all"].map((depth) => {
    const { layer, p, score } = throughTokens(
      session.lensView("main", "english"),
      session.positions,
      "New York",
      depth,
    ).peak;
    return [layer, p, score];
  });
  assert.deepEqual(peaks, [
    [2, null, 3],
    [1, null, 5],
  ]);
});

test("the telling moment is an unspoken word's, or else a plan's, or else the prompt's end", () => {
  const holding = (text, w) => ({ text, thoughts: [{ w, p: 0.5, score: 6, d: 0, prof: [[0, 0.5]] }] });
  const moments = [
    [holding("a", "eight"), holding("b", "spider"), "c"],
    [holding("a", "eight"), "b", "c"],
    ["a", "b", "c"],
  ].map((message) => {
    const session = Session.from([HELLO, ...turn(message, [" eight", "."])]);
    return tellingMoment(session.lensView("main", "english"), session.turns[0]).step;
  });
  assert.deepEqual(moments, [1, 0, 2]);
});

test("the token to ask about is the answer's first new content word", () => {
  const keyOf = (reply) => keyTokenOf(Session.from([HELLO, ...turn(["Spider", " legs", "?"], reply)]).turns[0]).text;
  assert.equal(keyOf(["A", " spider", " has", " ", "8", " legs"]), "8");
  assert.equal(keyOf(["<think>", "Hmm", "</think>", " Eight"]), " Eight");
  assert.equal(keyOf(["The", " legs"]), "The");
});

test("a why is told by the unsaid word whose removal really costs most", () => {
  const causes = [
    { word: "said", said: true, estimate: 5, measured: 4, random: [0.1] },
    { word: "noise", said: false, estimate: 3, measured: 0.3, random: [-0.2] },
    { word: "wrong", said: false, estimate: 2, measured: -1, random: [0.1] },
    { word: "real", said: false, estimate: 1, measured: 0.9, random: [0.1] },
    { word: "against", said: false, estimate: -0.1 },
  ];
  assert.deepEqual(causes.map(checkOf), ["confirmed", "like random", "reversed", "confirmed", "unchecked"]);
  assert.equal(leadingCause({ causes }).word, "real");
  const surprise = { word: "surprise", said: false, estimate: -4, measured: 9, random: [0.1] };
  assert.equal(leadingCause({ causes: [...causes, surprise] }), surprise);
  assert.deepEqual(
    shownCauses({ causes }, 3).map(({ word }) => word),
    ["said", "real", "against"],
  );
  assert.equal(probabilityAfter({ p: 0.8 }, Math.log(4)).toFixed(6), "0.500000");
  const cells = [
    [1, 0, -3],
    [1, 2, 1],
    [2, 0, -2],
    [3, 0, 1],
  ];
  assert.deepEqual(
    [...sharesOf({ estimate: -3, cells }, "pos")],
    [
      [1, 0.5],
      [2, 0.5],
    ],
  );
});

test("a set may be longer than a word, but not empty or past the limit of members", () => {
  const setOf = (count) => `s${count}={${Array.from({ length: count }, (_, i) => `w${i}`)}}`;
  assert.deepEqual(withPins([], [setOf(0), setOf(200), "a", setOf(60)]), [setOf(200), "a"]);
});

test("edits that only Python can make have names", () => {
  const edits = [
    { op: "mix", word: "␣cat", to: "␣dog" },
    { op: "ablate", word: "x", top: 5 },
    { op: "steer", word: "pets={cat, dog}" },
  ];
  assert.deepEqual(edits.map(editName), ["mix cat with dog", "remove the 5 strongest directions", "amplify pets"]);
});

test("an older session still says that it tracked only the start of a word", () => {
  const spelling = { word: "Quixotic", tracked: ["␣Qu"], split: ["␣Qu", "ix", "otic"] };
  assert.equal(spellingLabel(spelling), "splits into ␣Qu · ix · otic; only its start is tracked: ␣Qu");
});

test("words are listed by probability, with background counting for less", () => {
  const readings = [
    ["stuff", 0.9, 1],
    ["silk", 0.2, 9],
    ["spider", 0.3, 6],
    ["faint", 0.001, 9],
  ];
  const thoughts = readings.map(([w, p, score]) => ({ w, p, score, d: 0, prof: [[0, p]] }));
  const session = Session.from([HELLO, ...turn([{ text: "web", thoughts }], [])]);
  const listed = (unspokenOnly) =>
    shownThoughts(session.lensView("main", "english"), session.positions[0], unspokenOnly).map(({ w }) => w);
  assert.deepEqual(listed(false), ["spider", "silk", "stuff", "faint"]);
  assert.deepEqual(listed(true), ["spider", "silk", "faint"]);
});
