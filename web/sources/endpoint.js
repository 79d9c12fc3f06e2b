// Lists the conversations that the server's endpoint records, and follows one of them as it streams.
/** @import { ConversationInfo, Protocol } from "../generated/protocol" */
/** @import { Player } from "../state/player.js" */
/** @import { SessionEvent, Turn } from "../state/session.js" */
/** @import { Store } from "../state/store.js" */
import { changes } from "../state/memo.js";
import { Session } from "../state/session.js";
import { NO_PLACE, spellView } from "../state/view-state.js";
import { socketAt } from "./socket.js";

const RETRY_MS = 1000;
/** Sessions that were on show are kept with the answers to their questions, up to this many. */
const MOST_KEPT = 20;

/** @param {ConversationInfo | undefined} info */
export const conversationTitle = (info) => info?.title.trim() || "Untitled conversation";

export class Endpoint {
  /** @type {WebSocket | null} */
  #socket = null;
  /** @type {Map<string, Session>} */
  #sessions = new Map();
  /** The conversation that was asked for, and whether the events that now arrive are its own. @type {{id: string, isAnswered: boolean} | null} */
  #followed = null;
  /** The turn whose events are arriving. @type {Turn | undefined} */
  #turn;

  /** @param {Store} store @param {Player} player */
  constructor(store, player) {
    this.store = store;
    this.player = player;
    const [readyChanged, sourceChanged] = [changes(), changes()];
    store.subscribe(() => {
      const { link, source } = store.state;
      if (readyChanged(link.stage === "ready") && link.stage === "ready") this.#connect();
      if (sourceChanged(source) && source?.kind !== "endpoint" && this.#followed) this.#follow(null);
    });
  }

  /** Shows a conversation at its newest token. @param {string} id */
  open(id) {
    if (this.reopen(id, "")) this.player.goLive();
    else this.#follow(id);
  }

  /** Returns false if the page does not have that conversation. @type {(id: string, view: string) => boolean} */
  reopen(id, view) {
    const session = this.#sessions.get(id);
    if (!session) return false;
    this.#show(id, session, view);
    this.#follow(id);
    return true;
  }

  #connect() {
    if (this.#socket || this.store.state.link.stage !== "ready") return;
    this.#socket = socketAt("recordings");
    let isFirst = true;
    this.#socket.onmessage = ({ data }) => {
      /** @type {Protocol["recordings"] | SessionEvent} */
      const message = JSON.parse(data);
      if (message.type === "conversations") this.#list(message.recording ? message.conversations : null, isFirst);
      else this.#receive(message);
      isFirst = false;
    };
    this.#socket.onclose = () => {
      [this.#socket, this.#followed] = [null, null];
      if (!this.store.state.conversations) return;
      this.store.update({ conversations: null, streaming: null });
      setTimeout(() => this.#connect(), RETRY_MS);
    };
  }

  /** @type {(changed: ConversationInfo[] | null, isFirst: boolean) => void} */
  #list(changed, isFirst) {
    if (!changed) return;
    const { conversations, source } = this.store.state;
    const others = conversations?.filter(({ id }) => !changed.some((one) => one.id === id)) ?? [];
    this.store.update({ conversations: [...changed, ...others] });
    if (isFirst && source?.kind === "endpoint" && changed.some(({ id }) => id === source.id)) this.#follow(source.id);
  }

  /** @param {string | null} id */
  #follow(id) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    this.#followed = id === null ? null : { id, isAnswered: false };
    this.#socket.send(JSON.stringify({ type: "follow", conversation: id }));
  }

  /** Another conversation keeps the view, lens and watched words that were in use. @type {(id: string, session: Session, view: string) => void} */
  #show(id, session, view) {
    const { state } = this.store;
    const title = conversationTitle(state.conversations?.find((info) => info.id === id));
    const kept = state.source?.kind === "endpoint" ? spellView(session, { ...state, ...NO_PLACE }) : "";
    this.#sessions.delete(id);
    this.#sessions.set(id, session);
    for (const old of [...this.#sessions.keys()].slice(0, -MOST_KEPT)) this.#sessions.delete(old);
    this.player.load(session, { kind: "endpoint", id }, title, view || kept);
    this.store.update({ streaming: null });
  }

  /** @param {Exclude<Protocol["recordings"], {type: "conversations"}> | SessionEvent} event */
  #receive(event) {
    const followed = this.#followed;
    if (!followed) return;
    const session = this.#sessions.get(followed.id);
    if (event.type === "following") {
      followed.isAnswered = event.conversation === followed.id;
      this.#turn = undefined;
    } else if (event.type === "error" && !(followed.isAnswered && this.#turn)) {
      this.store.complain(event.message);
    } else if (followed.isAnswered && session) {
      if (event.type !== "hello") this.#record(session, event);
    } else if (followed.isAnswered && event.type === "hello") {
      this.#show(followed.id, new Session(event), "");
      this.player.goLive();
    }
  }

  /** Following a conversation again repeats its events, so those that the session has are skipped. @type {(session: Session, event: SessionEvent) => void} */
  #record(session, event) {
    const { store, player } = this;
    if (event.type === "user") {
      const isNew = !session.turnsById.has(`${event.turn}`);
      if (isNew) session.add(event);
      const turn = session.turnsById.get(`${event.turn}`);
      this.#turn = turn;
      store.update({ streaming: turn && !turn.done ? turn : null });
      if (turn && isNew && (store.state.mode === "live" || !store.state.leaf)) player.goLive();
      else if (turn && isNew && turn.parent === store.state.leaf) store.update({ leaf: turn });
      return;
    }
    const turn = this.#turn;
    const isKnown = event.type === "frame" && Number(event.pos) <= (turn?.positions.at(-1)?.frame.pos ?? -1);
    if (turn && !turn.done && !isKnown) session.add(event);
    if (event.type !== "done") return store.announceFrames();
    this.#turn = undefined;
    store.update({ streaming: null });
  }
}
