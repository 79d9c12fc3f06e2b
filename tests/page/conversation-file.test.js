// Which files the page takes for conversations, and which of their conversations it offers.
import assert from "node:assert/strict";
import { test } from "node:test";
import { bundled } from "./bundled.js";

const { conversationFileOf, fieldsToRead } = await bundled("sources/conversation-file.js");

const message = (content) => ({ role: "user", content });
const chat = (content) => ({ messages: [{ role: "system", content: "Be brief." }, message(content)] });
const lines = (...rows) => rows.map((row) => (row ? JSON.stringify(row) : "")).join("\r\n");
const listed = (text) => conversationFileOf(text, "f")?.entries.map(({ line, title }) => [line, title]);

test("one conversation needs no choice, however it is laid out", () => {
  const messages = [message('{"type": "hello"}'), message("b")].map(({ role, content }) => ({ Role: role, content }));
  for (const text of [JSON.stringify(messages), JSON.stringify({ messages }, null, 2), lines(...messages)])
    assert.deepEqual(listed(text), []);
});

test("a list counts its items, and JSON Lines count their lines", () => {
  const rows = [chat([{ type: "text", text: "a" }]), { conversations: [{ from: "Human", value: "b" }] }];
  assert.equal(`${listed(JSON.stringify(rows, null, 2))}`, "1,a,2,b");
  assert.equal(`${listed(lines(rows[0], null, rows[1]))}`, "1,a,3,b");
});

test("sessions and Neuronpedia's exports are no conversations, even when cut short", () => {
  for (const value of [[{ type: "hello" }, { type: "user", ...chat("a") }], { modelId: "m", ...chat("a") }])
    for (const end of [undefined, -3]) assert.equal(listed(JSON.stringify(value).slice(0, end)), undefined);
});

test("of a file that is too large to send, only the chosen conversation goes", () => {
  const file = conversationFileOf(lines(chat("é".repeat(3e6)), chat("b")), "f");
  assert.deepEqual(JSON.parse(fieldsToRead(file, file.entries[1]).file), chat("b"));
  assert.throws(() => fieldsToRead(file, file.entries[0]), /over the page's limit/);
});
