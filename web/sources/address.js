// Keeps the browser's address and history in step with the view state, in both directions.
/** @import { Player } from "../state/player.js" */
/** @import { Source, State, Store } from "../state/store.js" */
/** @import { Chat } from "./chat.js" */
/** @import { Endpoint } from "./endpoint.js" */
/** @import { Recordings } from "./recordings.js" */
import { pathTo } from "../state/session.js";
import { spellView } from "../state/view-state.js";
import { DEMOS } from "./demos.js";
import { embeddedText } from "./embedded.js";

// Browsers refuse a page that rewrites its address many times a second.
const REWRITE_EVERY_MS = 400;

const viewInAddress = () => location.hash.slice(1);
const replayInAddress = () => new URLSearchParams(location.search).get("replay");

/** @type {(a: Source | null, b: Source | null) => boolean} */
const sameSource = (a, b) => a?.kind === b?.kind && a?.id === b?.id;

/** Such a session does not outlast a reload, and its view means nothing in another. @param {Source | null} source */
const isFleeting = (source) => ["file", "demo", "endpoint"].includes(`${source?.kind}`);

/** @param {State} state */
function addressOf(state, withCursor = state.mode === "paused") {
  const { session, source, cursor } = state;
  const query = source?.kind === "url" ? `?${new URLSearchParams({ replay: source.id })}`.replaceAll("%2F", "/") : "";
  const view = session && spellView(session, { ...state, cursor: withCursor ? cursor : null }, source?.kind === "chat");
  // Joined as text, since the address of a notebook's frame cannot be the base of a URL.
  return location.href.replace(/[?#].*/, "") + query + (view ? `#${view}` : "");
}

/**
 * Whether Back should undo the change. Moving the cursor, the held layer or the block is no such step, and nor is a
 * new turn at the end of the branch.
 * @type {(before: State, after: State) => boolean}
 */
function isStep(before, after) {
  const choices = (/** @type {State} */ state) =>
    after.session && spellView(after.session, { ...state, leaf: null, cursor: null, span: null, layer: null });
  const leavesBranch = before.leaf !== after.leaf && before.leaf !== null && !pathTo(after.leaf).includes(before.leaf);
  return !sameSource(before.source, after.source) || leavesBranch || choices(before) !== choices(after);
}

export class Address {
  /** The state that the current entry of the history stands for. It is null while one is being opened. @type {State | null} */
  #shown = null;
  /** The entry's address, and how the page would spell the view that it stands for. */
  #entry = { href: "", spelt: "" };
  #opened = 0;
  #isQueued = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #rest;

  /** @param {{store: Store, player: Player, chat: Chat, recordings: Recordings, endpoint: Endpoint}} app */
  constructor(app) {
    this.app = app;
    addEventListener("popstate", () => this.#follow(() => this.#openEntry()));
    // A page inside another, as in a notebook, must leave the outer one's history alone.
    if (parent !== window) return;
    app.store.subscribe(() => {
      if (this.#isQueued) return;
      // One click can change the state several times, and is still one step.
      this.#isQueued = true;
      queueMicrotask(() => {
        this.#isQueued = false;
        this.#record();
      });
    });
  }

  /** Opens what the page's address leads to: a recording, the tab's chat, or with no server the first demo. */
  async start() {
    const { store, chat, recordings } = this.app;
    const mayChat = !embeddedText() && location.protocol !== "file:";
    if (isFleeting(history.state)) history.replaceState(null, "", location.pathname);
    const view = viewInAddress();
    await this.#follow(async () => {
      if (mayChat) await chat.restore();
      await this.#openEntry();
    });
    if (!mayChat || (await chat.connect(view)) || store.state.session || replayInAddress()) return;
    await this.#follow(() => recordings.openUrl(DEMOS[0].url, view));
    this.#write("replaceState", addressOf(store.state).replace(/#.*/, "") + location.hash);
  }

  async #openEntry() {
    const { store, player, chat, recordings, endpoint } = this.app;
    const [view, url, { source }] = [viewInAddress(), replayInAddress(), store.state];
    // An address that was typed or followed has no state in the history, and stays with the session on show.
    /** @type {Source | null} */
    const wanted = url ? { kind: "url", id: url } : (history.state ?? source);
    if (source && sameSource(wanted, source)) return player.restore(view);
    if (wanted?.kind === "url") return recordings.openUrl(wanted.id, view);
    if (wanted?.kind === "file" && recordings.reopenFile(wanted.id, view)) return;
    if (wanted?.kind === "endpoint" && endpoint.reopen(wanted.id, view)) return;
    if (wanted?.kind === "chat" && (await chat.reopen(wanted.id, view))) return;
    const ownView = isFleeting(wanted) ? "" : view;
    if (embeddedText()) await recordings.openEmbedded(ownView);
    else chat.show(ownView);
  }

  /** Changes the state to match the address, without taking that for a new step. @param {() => Promise<unknown>} open */
  async #follow(open) {
    const request = ++this.#opened;
    this.#shown = null;
    await open();
    if (request !== this.#opened) return;
    this.#shown = this.app.store.state;
    this.#entry = { href: location.href, spelt: addressOf(this.#shown) };
    if (parent === window) history.replaceState(this.#shown.source, "");
  }

  #record() {
    const [before, { state }] = [this.#shown, this.app.store];
    if (!before || !state.session) return;
    // The chat takes the place of the demo that played while it was getting ready.
    const endsDemo = before.source?.kind === "demo" && state.source?.kind === "chat";
    if (endsDemo) {
      this.#rewrite();
    } else if (before.session && isStep(before, state)) {
      this.#write("replaceState", addressOf(before, true), before);
      this.#write("pushState", addressOf(state));
    } else if (!before.session || before.leaf !== state.leaf || this.#rest === undefined) {
      if (!before.session || addressOf(state) !== this.#entry.spelt) this.#rewrite();
    }
    this.#shown = state;
  }

  #rewrite() {
    this.#write("replaceState", addressOf(this.app.store.state));
    clearTimeout(this.#rest);
    this.#rest = setTimeout(() => {
      this.#rest = undefined;
      this.#record();
    }, REWRITE_EVERY_MS);
  }

  /** @type {(how: "pushState" | "replaceState", href: string, state?: State) => void} */
  #write(how, href, state = this.app.store.state) {
    // The browser has moved to another entry, and is about to say so.
    if (location.href !== this.#entry.href || parent !== window) return;
    history[how](state.source, "", href);
    this.#entry = { href: location.href, spelt: addressOf(state) };
    if (state.source?.kind === "chat") this.app.chat.rememberView(state.source.id, viewInAddress());
  }
}
