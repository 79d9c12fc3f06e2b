// A conversation with the live model: requests out, events into the session and the archive.
/** @import { Chat as ChatRequest, Error as Refusal, Hello, Intervention } from "../generated/protocol" */
/** @import { Player } from "../state/player.js" */
/** @import { SessionEvent, Turn } from "../state/session.js" */
/** @import { State, Store } from "../state/store.js" */
import { draftAfterRefusal, editsOf } from "../state/edits.js";
import { changes } from "../state/memo.js";
import { chatRequest, extrasOf, rerunRequest } from "../state/request.js";
import { DEFAULT_SELECTION, parseSelection, selectionParameters } from "../state/selection.js";
import { Session, sameInstrument } from "../state/session.js";
import { Archive } from "./archive.js";
import { Asker } from "./asker.js";
import { remembered } from "./remembered.js";
import { Socket } from "./socket.js";

const ANNOUNCE_EVERY_MS = 100;

const tabsChat = remembered("sessionStorage", "chat", "");
const tabsSelection = remembered("sessionStorage", "selection", "");

export class Chat {
  /** The tab's own session. It goes on recording while a file is on show. @type {Session | null} */
  #session = null;
  #id = "";
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #announcement;
  /** @type {{onAccepted?: () => void, onRefused?: (error: Refusal) => void}} */
  #sent = {};
  /** @type {(found: boolean) => void} */
  #onFirstTry = () => {};

  /** @param {Store} store @param {Player} player */
  constructor(store, player) {
    this.store = store;
    this.player = player;
    this.archive = new Archive((error) =>
      store.complain(`This chat cannot be kept in the browser (${error}). Save it under Share before you leave.`),
    );
    this.socket = new Socket({
      onOpen: () => {
        // A server that has refused us will most likely do so again, and its reason should not flicker.
        if (store.state.link.stage !== "failed") store.update({ link: { stage: "loading" } });
        this.#onFirstTry(true);
      },
      onEvent: (event) => this.#receive(event),
      onClose: () => {
        const { link } = store.state;
        const keeps = link.stage === "failed" || link.stage === "connecting";
        store.update({ link: keeps ? link : { stage: "lost" }, pending: null, running: null });
        this.asker.reset();
        this.#onFirstTry(false);
      },
    });
    this.asker = new Asker(store, this.socket, (session, event) => this.#keep(session, event));
    const selectionChanged = changes();
    store.subscribe(() => {
      if (!this.#session || store.state.session !== this.#session) return;
      const selection = `${selectionParameters(store.state)}`;
      if (selectionChanged(selection)) tabsSelection.set(selection);
    });
  }

  /**
   * Brings back this tab's chat and connects. False if no server answers and there is no chat to wait for one.
   * @returns {Promise<boolean>}
   */
  async start() {
    this.store.update({ link: { stage: "connecting" } });
    if (tabsChat.get()) await this.#restore(tabsChat.get());
    const found = await new Promise((resolve) => {
      this.#onFirstTry = resolve;
      this.socket.connect();
    });
    if (!found) this.store.update({ link: { stage: this.#session ? "lost" : "none" } });
    if (!found && !this.#session) this.socket.giveUp();
    return found || this.#session !== null;
  }

  get canSend() {
    const { link, session, recording } = this.store.state;
    return link.stage === "ready" && recording === null && session !== null && !this.store.busy;
  }

  /**
   * @param {string} text
   * @param {Turn | null} parent
   * @param {object} [options]
   * @param {Intervention[]} [options.edits] By default, those in force on the parent.
   * @param {() => void} [options.onAccepted] Until then the caller keeps the text, since the server may refuse it.
   */
  send(text, parent, { edits = editsOf(parent), onAccepted } = {}) {
    const { settings, link } = this.store.state;
    if (!this.canSend || !link.hello) return;
    this.#sent = { onAccepted };
    this.#request(chatRequest(text, parent, settings, link.hello), text, edits);
  }

  /**
   * Runs the turn again as a branch with these edits, and compares the two.
   * @type {(turn: Turn, edits: Intervention[]) => void}
   */
  rerun(turn, edits) {
    const { store } = this;
    const { settings, link } = store.state;
    if (!this.canSend || !link.hello) return;
    /** @param {Refusal} error */
    const onRefused = (error) =>
      store.update({ draft: draftAfterRefusal(turn, edits, error.word), refusal: { question: null, error } });
    this.#sent = {
      onAccepted: () => store.update({ draft: null, refusal: null, word: null, view: "compare" }),
      onRefused: edits.length ? onRefused : undefined,
    };
    this.#request(rerunRequest(turn, settings, link.hello), turn.user.text, edits);
  }

  stop() {
    if (this.store.busy) this.socket.send({ type: "cancel" });
  }

  /** The chat so far stays in the archive. */
  startNew() {
    const { hello } = this.store.state.link;
    if (!hello || this.store.busy) return;
    this.#begin(hello);
    this.show();
  }

  /** Leaves a recording for the tab's own chat. */
  show(notice = /** @type {State["notice"]} */ (null)) {
    const selection = parseSelection(new URLSearchParams(tabsSelection.get()));
    this.store.update({ ...DEFAULT_SELECTION, ...selection });
    this.player.load(this.#session, null, notice);
  }

  /** @param {string} id */
  async open(id) {
    const { hello } = this.store.state.link;
    const session = await this.archive.load(id);
    if (!session) return this.store.complain("That chat has been deleted.");
    // Another model's chat can be watched but not continued.
    if (!hello || !sameInstrument(session.hello, hello)) return this.player.load(session, "An earlier chat");
    this.#adopt(id, session);
    this.show();
  }

  /** @param {string} id */
  async remove(id) {
    if (id === this.#id) this.startNew();
    await this.archive.remove(id);
  }

  /** @type {(request: ChatRequest, text: string, edits: Intervention[]) => void} */
  #request(request, text, edits) {
    this.asker.giveWay();
    this.socket.send({ ...request, ...extrasOf(this.store.state, edits) });
    this.store.update({ pending: { text, queued: false }, notice: null });
  }

  /** @param {string} id */
  async #restore(id) {
    const session = await this.archive.load(id).catch(this.archive.onFailure);
    if (!session) return;
    this.#adopt(id, session);
    if (this.store.state.recording === null) this.show(this.store.state.notice);
  }

  /** @param {Hello} hello */
  #begin(hello) {
    this.#adopt(crypto.getRandomValues(new Uint32Array(2)).join("-"), new Session(hello));
  }

  /** @type {(id: string, session: Session) => void} */
  #adopt(id, session) {
    this.#id = id;
    this.#session = session;
    tabsChat.set(id);
  }

  /** @param {Hello} hello */
  #greet(hello) {
    this.store.update({ link: { stage: "ready", hello } });
    if (this.#session && sameInstrument(this.#session.hello, hello)) return;
    const text = "The server now runs another model or lens, so this is a new chat. The last one is under Open.";
    const notice = this.#session?.turns.length ? { text, isError: false } : this.store.state.notice;
    this.#begin(hello);
    if (this.store.state.recording === null) this.show(notice);
  }

  /** @param {SessionEvent} event */
  #receive(event) {
    const { store } = this;
    const { link, pending, running } = store.state;
    if (this.asker.receive(event)) return;
    if (event.type === "hello") {
      this.#greet(event);
    } else if (event.type === "status") {
      if (event.stage === "working") store.update({ catchingUp: event });
      else if (event.stage !== "queued")
        store.update({ link: { ...link, stage: link.hello ? link.stage : "loading", status: event } });
      else if (pending) store.update({ pending: { ...pending, queued: true } });
    } else if (event.type === "user" || running) {
      this.#record(event);
    } else if (event.type === "error" && link.stage === "ready") {
      store.update({ pending: null });
      if (pending && this.#sent.onRefused) this.#sent.onRefused(event);
      else store.complain(event.message);
    } else if (event.type === "error") {
      store.update({ link: { stage: "failed", error: event.message } });
    }
  }

  /** Redrawing for every frame would take the model's cores, for changes too quick to see. */
  #announceFrames() {
    this.#announcement ??= setTimeout(() => {
      this.#announcement = undefined;
      this.store.update();
    }, ANNOUNCE_EVERY_MS);
  }

  /** @type {(session: Session, event: SessionEvent) => void} */
  #keep(session, event) {
    session.add(event);
    if (session !== this.#session || !session.turns.length) return;
    // A chat is archived from its first turn, and the terrain may have come before that.
    const unsaved = event === session.turns[0].user ? session.events.slice(1) : [event];
    for (const one of unsaved) this.archive.append(this.#id, session, one);
  }

  /** @param {SessionEvent} event */
  #record(event) {
    const session = /** @type {Session} */ (this.#session);
    this.#keep(session, event);
    const turn = session.turns[session.turns.length - 1];
    if (event.type === "frame") return this.#announceFrames();
    this.store.update({ pending: null, catchingUp: null, running: turn.done ? null : turn });
    if (event.type !== "user") return;
    this.#sent.onAccepted?.();
    if (this.store.state.session === session) this.player.cue(turn);
  }
}
