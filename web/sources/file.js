// Reads sessions and Neuronpedia's exports from a disk, an address or the page's own slot.
// The rules are those of sublens/protocol/files.py.
import { Session } from "../state/session.js";
import { consistencyCheck } from "./consistency.js";
import { eventsOfExport, isNeuronpediaExport } from "./neuronpedia.js";
import { FORMAT, fieldProblem } from "./schema.js";

const MAX_MEGABYTES = 256;
const OPENING_CHARACTERS = 2 ** 12;

/** @param {string} json */
function isUnfinished(json) {
  if (!json.endsWith("]")) return true;
  const brackets = json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"?|[^"[\]]+/g, "");
  return brackets.replaceAll("]", "").length * 2 > brackets.length;
}

/** @type {(text: string, name: string) => unknown} */
function parseJson(text, name) {
  try {
    return JSON.parse(text);
  } catch (error) {
    const { message } = /** @type {Error} */ (error);
    const content = text.trim();
    if (!content) throw new Error(`${name} is empty.`);
    if (content[0] === "<") throw new Error(`${name} is a web page, not a session. An exported page opens by itself.`);
    if (content[0] === "{" && content.slice(0, OPENING_CHARACTERS).includes('"modelId"')) {
      throw new Error(`${name} is a Neuronpedia export that is cut short or is not sound JSON.`);
    }
    if (content[0] !== "[") throw new Error(`${name} is not a session: it is not a JSON list.`);
    if (isUnfinished(content)) throw new Error(`${name} is cut short: it ends before its list of events does.`);
    throw new Error(`${name} is damaged: ${message}.`);
  }
}

/** @type {(text: string, name: string) => Session} */
export function parseSession(text, name) {
  const parsed = parseJson(text, name);
  const items = isNeuronpediaExport(parsed) ? eventsOfExport(parsed, name) : parsed;
  if (!Array.isArray(items)) throw new Error(`${name} is not a session: it holds JSON, but not a list of events.`);
  const events = items.filter((item) => item?.type !== "status" && item?.type !== "answered");
  const [hello] = events;
  if (hello?.type !== "hello") throw new Error(`${name} is not a session: it does not start with a "hello" event.`);
  if (hello.format > FORMAT) {
    throw new Error(`${name} is in format ${hello.format}, and this Sublens reads up to ${FORMAT}. Update Sublens.`);
  }
  const misfit = consistencyCheck(hello);
  events.forEach((event, i) => {
    const problem = fieldProblem(event) ?? misfit(event);
    if (problem) throw new Error(`${name} is damaged at event ${i + 1}: ${problem}.`);
  });
  const session = Session.from(events);
  if (!session.turns.length) throw new Error(`${name} is a session with no turns: there is nothing to play.`);
  return session;
}

/** @type {(bytes: number, name: string) => void} */
function checkSize(bytes, name) {
  if (bytes > MAX_MEGABYTES * 2 ** 20)
    throw new Error(`${name} is over the limit of ${MAX_MEGABYTES} MB for a session.`);
}

/** @type {(blob: Blob, name: string) => Promise<string>} */
export async function readText(blob, name) {
  checkSize(blob.size, name);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(`${reader.result}`);
    reader.onerror = () => reject(new Error(`${name} cannot be read: ${reader.error?.message}`));
    reader.readAsText(blob);
  });
}

/** @param {string} url */
export async function fetchSession(url) {
  const response = await fetch(url).catch(() => {
    throw new Error(`${url} cannot be fetched: its host is unreachable, or does not let other sites read it.`);
  });
  if (response.status === 404) throw new Error(`${url} was not found (404).`);
  if (!response.ok) throw new Error(`${url} cannot be fetched: its host answered ${response.status}.`);
  checkSize(Number(response.headers.get("content-length")), url);
  const blob = await response.blob().catch(() => {
    throw new Error(`${url} is cut short: the download broke off.`);
  });
  return parseSession(await readText(blob, url), url);
}

/** @param {Session} session */
export const sessionJson = (session) => `[\n${session.events.map((event) => JSON.stringify(event)).join(",\n")}\n]\n`;
