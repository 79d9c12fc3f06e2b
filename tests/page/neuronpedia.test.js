// The page's side of the cases that tests/protocol/test_neuronpedia.py puts to Python.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { bundled } from "./bundled.js";

const CASES = JSON.parse(readFileSync(new URL("../fixtures/neuronpedia.json", import.meta.url), "utf8"));

const { parseSession } = await bundled("sources/file.js");

const open = (exported) => parseSession(JSON.stringify(exported), "export.json");

function roleOf({ frame, reading }) {
  if (frame.template) return reading ? "." : "-";
  return reading ? "u" : frame.reasoning ? "r" : "a";
}

function messageOf({ frame: { role, message } }) {
  if (message === undefined) return role === "system" ? "s" : (role ?? "-");
  assert.equal(role, ["user", "assistant"][message % 2]);
  return message;
}

for (const { name, export: fields, tokens, turns } of CASES.conversations) {
  test(name, () => {
    const whole = tokens.map((token, position) => ({ position, results: [], ...(token.token ? token : { token }) }));
    const found = open({ meta: CASES.sound.meta, tokens: whole, ...fields }).turns.map(({ user, positions, done }) => ({
      text: user.text,
      roles: positions.map(roleOf).join(""),
      messages: positions.map(messageOf).join(""),
      answer: done.answer,
      reasoning: done.reasoning ?? null,
      reason: done.reason ?? null,
    }));
    assert.deepEqual(found, turns);
  });
}

test("the events hold what the export does, and nothing else", () => {
  assert.deepEqual(JSON.parse(JSON.stringify(open(CASES.sound).events)), CASES.events);
});

test("a fault is named", () => {
  for (const [path, value, message] of CASES.faults) {
    const [exported, keys] = [structuredClone(CASES.sound), path.split(".")];
    keys.slice(0, -1).reduce((part, key) => part[key], exported)[keys.at(-1)] = value;
    const isNamed = (error) => error.message.includes("Neuronpedia export") && error.message.includes(message);
    assert.throws(() => open(exported), isNamed, path);
  }
  assert.throws(() => parseSession(JSON.stringify(CASES.sound).slice(0, -9), "export.json"), /cut short/);
});
