// A conversation with the live model: requests out, events into the session and the archive.
/** @import { Chat as ChatRequest, Error as Refusal, Hello, Intervention } from "../generated/protocol" */
/** @import { Given } from "../state/conversation.js" */
/** @import { Player } from "../state/player.js" */
/** @import { SessionEvent, Turn } from "../state/session.js" */
/** @import { Store } from "../state/store.js" */
import { isRead } from "../state/conversation.js";
import { editsOf, isMix } from "../state/edits.js";
import { chatRequest, extrasOf, rerunRequest } from "../state/request.js";
import { Session, sameInstrument } from "../state/session.js";
import { NO_PLACE, openingView, spellView } from "../state/view-state.js";
import { Archive } from "./archive.js";
import { Asker } from "./asker.js";
import { remembered } from "./remembered.js";
import { Socket } from "./socket.js";

const tabsChat = remembered("sessionStorage", "chat", "");
/** @param {string} id */
const lastViewOf = (id) => remembered("localStorage", `view.${id}`, /** @type {string | null} */ (null));

export class Chat {
  /** The tab's own session. It goes on recording while a file is on show. @type {Session | null} */
  #session = null;
  #id = "";
  /** @type {{onAccepted?: () => void, onRefused?: (error: Refusal) => void, startsChat?: boolean}} */
  #sent = {};
  /** @type {(found: boolean) => void} */
  #onFirstTry = () => {};
  /** The view that the page's address asked for, which a new chat starts with. */
  #firstView = "";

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
      onSilence: (silent) => store.update({ link: { ...store.state.link, silent } }),
      onClose: () => {
        const { link } = store.state;
        const keeps = link.stage === "failed" || link.stage === "connecting";
        store.update({ link: keeps ? link : { stage: "lost" }, pending: null, ownTurn: null });
        this.asker.reset();
        this.#onFirstTry(false);
      },
    });
    this.asker = new Asker(store, this.socket, (session, event) => this.#keep(session, event));
    store.subscribe(() => {
      const { session, link } = store.state;
      if (link.hello && session?.borrowLenses(link.hello)) store.update();
      this.#continueIfPossible();
    });
  }

  /** Brings back this tab's chat from the archive. */
  async restore() {
    this.store.update({ link: { stage: "connecting" } });
    const id = tabsChat.get();
    const session = id && (await this.archive.load(id).catch(this.archive.onFailure));
    if (session) this.#adopt(id, session);
  }

  /**
   * Returns false if no server answers and there is no chat to wait for one.
   * @type {(view: string) => Promise<boolean>}
   */
  async connect(view) {
    this.#firstView = view;
    const found = await new Promise((resolve) => {
      this.#onFirstTry = resolve;
      this.socket.connect();
    });
    if (!found) this.store.update({ link: { stage: this.#session ? "lost" : "none" } });
    if (!found && !this.#session) this.socket.giveUp();
    return found || this.#session !== null;
  }

  get hasSession() {
    return this.#session !== null;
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
   * @param {Store["state"]["settings"]} [options.settings] By default, those that are set now.
   * @param {Given} [options.given] A prefill, or a written conversation in place of the text and the turns before it.
   * @param {() => void} [options.onAccepted] Until then the caller keeps the text, since the server may refuse it.
   */
  send(text, parent, { edits = editsOf(parent), settings = this.store.state.settings, given, onAccepted } = {}) {
    const { link } = this.store.state;
    if (!this.canSend || !link.hello) return;
    this.#sent = { onAccepted };
    this.#request(chatRequest(text, parent, settings, link.hello, given), text, edits);
  }

  /** Why no conversation can be read now, as the end of a sentence. It is null if one can. */
  get obstacle() {
    const { stage } = this.store.state.link;
    if (stage === "none") return "reading one needs a model. Run Sublens yourself, and open it there";
    if (stage !== "ready") return "reading one needs the model, which is not ready. Open it again then";
    return this.store.busy ? "the model is busy with a turn. Stop that or let it finish, and open it again" : null;
  }

  /**
   * Reads a written conversation whole. It becomes a new chat only once the server has accepted it.
   * @type {(name: string, fields: Partial<ChatRequest>) => void}
   */
  read(name, fields) {
    const { store } = this;
    if (this.obstacle) return store.complain(`${name} is a conversation, and ${this.obstacle}.`);
    this.#sent = {
      startsChat: true,
      onAccepted: () => store.update({ panel: "chat" }),
      onRefused: ({ message }) => store.complain(`${name} was not read. ${message}`),
    };
    this.#request({ type: "chat", written: "read", ...fields }, name, []);
  }

  /**
   * Runs the turn again as a branch with these edits, and compares the two.
   * @type {(turn: Turn, edits: Intervention[]) => void}
   */
  rerun(turn, edits) {
    const { store } = this;
    const { settings, link } = store.state;
    if (!this.canSend || !link.hello) return;
    // A refusal is shown in the form of the edit that was being written, or else of the last one.
    const draft =
      store.state.draft?.edits === edits
        ? store.state.draft
        : { turn, edits, index: edits.findLastIndex((edit) => !isMix(edit)) };
    /** @param {Refusal} error */
    const onRefused = (error) => store.update({ draft, refusal: { question: null, error } });
    this.#sent = {
      onAccepted: () => store.update({ draft: null, refusal: null, word: null, view: "compare", tab: "thoughts" }),
      onRefused: draft.index >= 0 ? onRefused : undefined,
    };
    this.#request(rerunRequest(turn, settings, link.hello), turn.user.text, edits);
  }

  stop() {
    if (this.store.busy) this.socket.send({ type: "cancel" });
  }

  /** The chat so far stays in the archive. */
  startNew() {
    const hello = this.#hello;
    if (hello && !this.store.busy) this.#begin(hello, true);
  }

  /** Shows the tab's own chat, by default as it was left. */
  show(view = "") {
    const wanted = view || (this.store.state.source?.kind === "demo" ? this.#firstView : "");
    if (this.#session) this.#load(this.#id, this.#session, wanted);
  }

  /** @param {string} id */
  async open(id) {
    if (!(await this.reopen(id))) this.store.complain("That chat has been deleted.");
  }

  /**
   * Shows a chat from the archive, by default as it was left. Returns false if it is not there.
   * @type {(id: string, view?: string) => Promise<boolean>}
   */
  async reopen(id, view = "") {
    const session = id === this.#id ? this.#session : await this.archive.load(id).catch(() => null);
    if (session) this.#load(id, session, view);
    return !!session;
  }

  /** @param {string} id */
  async remove(id) {
    const { source } = this.store.state;
    if (id === this.#id && this.#hello) this.#begin(this.#hello, source?.id === id);
    else if (source?.id === id) this.show();
    await this.archive.remove(id);
    lastViewOf(id).forget();
  }

  /** @type {(id: string, view: string) => void} */
  rememberView(id, view) {
    const isEmpty = id === this.#id && !this.#session?.turns.length;
    if (!isEmpty) lastViewOf(id).set(view);
  }

  /** The server's model and lens, or while it is away the ones that it last had. */
  get #hello() {
    return this.store.state.link.hello ?? this.#session?.hello;
  }

  /** @type {(id: string, session: Session, view: string) => void} */
  #load(id, session, view) {
    const address = view || (lastViewOf(id).get() ?? spellView(session, openingView(session)));
    this.player.load(session, { kind: "chat", id }, session === this.#session ? null : "An earlier chat", address);
  }

  /** An earlier chat can only be watched while the model is another one or is busy. After that it becomes the tab's own. */
  #continueIfPossible() {
    const { source, session, recording } = this.store.state;
    if (source?.kind !== "chat" || recording === null || !session || this.store.busy) return;
    if (!this.#hello || !sameInstrument(session.hello, this.#hello)) return;
    this.#adopt(source.id, session);
    this.store.update({ recording: null });
  }

  /** @type {(request: ChatRequest, text: string, edits: Intervention[]) => void} */
  #request(request, text, edits) {
    this.asker.giveWay();
    this.socket.send({ ...request, ...extrasOf(this.store.state, edits) });
    this.store.update({ pending: { text, queued: false }, notice: null });
  }

  /**
   * Starts an empty chat, which keeps the view, lens and watched words that were in use.
   * @type {(hello: Hello, show: boolean) => void}
   */
  #begin(hello, show) {
    const { state } = this.store;
    const session = new Session(hello);
    this.#adopt(crypto.getRandomValues(new Uint32Array(2)).join("-"), session);
    if (!show) return;
    const isChatting = state.session !== null && state.recording === null;
    this.show(isChatting ? spellView(session, { ...state, ...NO_PLACE }) : state.session ? "" : this.#firstView);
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
    const { session, recording, notice } = this.store.state;
    const isNew = !this.#session || !sameInstrument(this.#session.hello, hello);
    const text = "The server now runs another model or lens, so this is a new chat. The last one is under Open.";
    const news = isNew && this.#session?.turns.length ? { text, isError: false } : notice;
    if (isNew) this.#begin(hello, recording === null);
    else if (!session) this.show();
    this.store.update(recording === null ? { notice: news } : {});
  }

  /** @param {SessionEvent} event */
  #receive(event) {
    const { store } = this;
    const { link, pending, ownTurn } = store.state;
    if (this.asker.receive(event)) return;
    if (event.type === "hello") {
      this.#greet(event);
    } else if (event.type === "status") {
      if (event.stage === "working") store.update({ catchingUp: event });
      else if (event.stage !== "queued")
        store.update({ link: { ...link, stage: link.hello ? link.stage : "loading", status: event } });
      else if (pending) store.update({ pending: { ...pending, queued: true } });
    } else if (event.type === "user" || ownTurn) {
      this.#record(event);
    } else if (event.type === "error" && link.stage === "ready") {
      store.update({ pending: null });
      if (pending && this.#sent.onRefused) this.#sent.onRefused(event);
      else store.complain(event.message);
    } else if (event.type === "error") {
      store.update({ link: { stage: "failed", error: event.message } });
    }
  }

  /** @type {(session: Session, event: SessionEvent) => void} */
  #keep(session, event) {
    session.add(event);
    if (session === this.#session && session.turns.length) this.archive.append(this.#id, session, event);
  }

  /** @param {SessionEvent} event */
  #record(event) {
    if (event.type === "user" && this.#sent.startsChat && this.#hello) this.#begin(this.#hello, true);
    const session = /** @type {Session} */ (this.#session);
    this.#keep(session, event);
    const turn = session.turns[session.turns.length - 1];
    if (event.type === "frame") return this.store.announceFrames();
    this.store.update({ pending: null, catchingUp: null, ownTurn: turn.done ? null : turn });
    if (event.type === "done" && isRead(turn) && this.store.state.leaf === turn) this.player.skipToRest();
    if (event.type !== "user") return;
    this.#sent.onAccepted?.();
    if (this.store.state.session === session) this.player.cue(turn);
  }
}
