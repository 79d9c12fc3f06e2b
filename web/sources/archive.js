// Chats kept in the browser. Events are appended, so a save cannot damage what is already there. Only a sweep or
// a why overwrites anything: its own last, shorter event.
/** @import { Hello } from "../generated/protocol" */
/** @import { SessionEvent } from "../state/session.js" */
import { supersedes } from "../state/answers.js";
import { addTo } from "../state/lists.js";
import { isAnswer, Session } from "../state/session.js";
import { remembered } from "./remembered.js";

/** @typedef {{id: string, title: string, hello: Hello, updated: number}} SavedChat */
/** @typedef {{chat: string, turn: string, events: SessionEvent[]}} Chunk */

const SAVE_EVERY_MS = 200;

/**
 * Tells other tabs that a chat is gone. Asking the database would hold up each save, and lose it if the page is left.
 * @param {string} id
 */
const deletionOf = (id) => remembered("localStorage", `deleted.${id}`, false);

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function openDatabase() {
  const request = indexedDB.open("sublens", 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("chats", { keyPath: "id" });
    request.result.createObjectStore("chunks", { autoIncrement: true }).createIndex("chat", "chat");
  };
  return result(request);
}

export class Archive {
  /** @type {Promise<IDBDatabase> | undefined} */
  #database;
  /** @type {{chat: SavedChat, chunk: Chunk} | null} */
  #unsaved = null;
  /** The chunk that this tab wrote last. @type {{chunk: Chunk, key: Promise<IDBValidKey | undefined>} | undefined} */
  #newest;

  /** @param {(error: unknown) => void} onFailure */
  constructor(onFailure) {
    this.onFailure = onFailure;
    addEventListener("pagehide", () => this.#save());
  }

  /**
   * Saves the session's newest event. A chat is kept whole or not at all: one that another tab has deleted stays
   * deleted until a message is sent in it, and is then saved from its start.
   * @type {(id: string, session: Session, event: SessionEvent) => void}
   */
  append(id, session, event) {
    const isDeleted = event.type !== "frame" && deletionOf(id).get();
    if (isDeleted && event.type !== "user") return;
    if (isDeleted) deletionOf(id).forget();
    // The terrain may have come before the first turn.
    const events = isDeleted || event === session.turns[0].user ? session.events.slice(1) : [event];
    const { user, index } = session.turns[session.turns.length - 1];
    // An answer is filed under the turn that was then the newest, which keeps the events in their order.
    const turn = user.turn ?? `${index}`;
    if (event.type === "user" || isAnswer(event)) this.#save();
    if (!this.#unsaved) {
      const chat = { id, title: session.turns[0].user.text.slice(0, 120), hello: session.hello, updated: Date.now() };
      this.#unsaved = { chat, chunk: { chat: id, turn, events: [] } };
      setTimeout(() => this.#save(), SAVE_EVERY_MS);
    }
    for (const one of events) this.#unsaved.chunk.events.push(one);
    if (event.type !== "frame") this.#save();
  }

  /** @returns {Promise<SavedChat[]>} Newest first. */
  async list() {
    const { chats } = await this.#begin("readonly");
    return (await result(chats.getAll())).sort((a, b) => b.updated - a.updated);
  }

  /** @param {string} id */
  async load(id) {
    const { chats, chunks } = await this.#begin("readonly");
    /** @type {[SavedChat | undefined, Chunk[]]} */
    const [chat, saved] = await Promise.all([result(chats.get(id)), result(chunks.index("chat").getAll(id))]);
    // Two tabs may have written to one chat at the same time, so gather each turn's chunks.
    /** @type {Map<string, SessionEvent[][]>} */
    const turns = new Map();
    for (const { turn, events } of saved) addTo(turns, turn, events);
    return chat ? Session.from([chat.hello, ...[...turns.values()].flat(2)]) : null;
  }

  /** @param {string} id */
  async remove(id) {
    deletionOf(id).set(true);
    const { chats, chunks } = await this.#begin("readwrite");
    for (const key of await result(chunks.index("chat").getAllKeys(id))) chunks.delete(key);
    await result(chats.delete(id));
  }

  /** @param {IDBTransactionMode} mode */
  async #begin(mode) {
    this.#database ??= openDatabase();
    const transaction = (await this.#database).transaction(["chats", "chunks"], mode);
    transaction.onabort = () => this.onFailure(transaction.error);
    return { transaction, chats: transaction.objectStore("chats"), chunks: transaction.objectStore("chunks") };
  }

  #save() {
    const unsaved = this.#unsaved;
    if (!unsaved) return;
    this.#unsaved = null;
    const { chat, chunk } = unsaved;
    if (deletionOf(chat.id).get()) return;
    const newest = this.#newest;
    const overwrites = newest?.chunk.chat === chunk.chat && supersedes(chunk.events[0], newest.chunk.events[0]);
    const key = this.#write(chat, chunk, overwrites ? newest.key : undefined).catch((error) => {
      this.onFailure(error);
      return undefined;
    });
    this.#newest = { chunk, key };
  }

  /** @type {(chat: SavedChat, chunk: Chunk, over?: Promise<IDBValidKey | undefined>) => Promise<IDBValidKey>} */
  async #write(chat, chunk, over) {
    const key = await over;
    const { transaction, chats, chunks } = await this.#begin("readwrite");
    chats.put(chat);
    const written = result(chunks.put(chunk, key));
    transaction.commit();
    return written;
  }
}
