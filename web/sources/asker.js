// The one queue of questions about finished turns. Views say what they lack; this asks for it, one question at a time.
/** @import { Question } from "../state/questions.js" */
/** @import { Session, SessionEvent } from "../state/session.js" */
/** @import { Store } from "../state/store.js" */
/** @import { Socket } from "./socket.js" */
import { entryOf } from "../state/lists.js";
import { sourceOf } from "../state/questions.js";
import { isAnswer } from "../state/session.js";

/** @typedef {() => Iterable<Question | null | false | undefined>} Need The questions that a view has now, most urgent first. */
/** @typedef {{session: Session, question: Question, byHand: boolean}} Job */

const POLL_MS = 1000;

/** @param {Question} question */
const keyOf = (question) => JSON.stringify(question);

export class Asker {
  /** @type {{need: Need, background: boolean}[]} */
  #needs = [];
  /** Questions that somebody clicked for. @type {Job[]} */
  #queue = [];
  /** @type {(Job & {ask: string, interrupted?: boolean}) | null} */
  #current = null;
  #asked = 0;
  /** Questions not to ask again, so that a refusal cannot loop. @type {WeakMap<Session, Set<string>>} */
  #closed = new WeakMap();
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {Store} store @param {Socket} socket @param {(session: Session, event: SessionEvent) => void} keep */
  constructor(store, socket, keep) {
    this.store = store;
    this.socket = socket;
    this.keep = keep;
    store.subscribe(() => {
      if (!store.hasModel) return;
      this.#timer ??= setTimeout(() => {
        this.#timer = undefined;
        this.#askNext();
      });
    });
  }

  /**
   * Declares what a view needs. It is called after every change of state, so it must be quick when the view is hidden.
   * @param {Need} need
   * @param {{background?: boolean}} [options] Background needs wait for all others.
   */
  want(need, { background = false } = {}) {
    this.#needs = [...this.#needs, { need, background }].sort((a, b) => +a.background - +b.background);
  }

  /**
   * Asks once, ahead of every need.
   * @param {Question} question
   */
  ask(question) {
    const { session } = this.store.state;
    const waiting = [this.#current, ...this.#queue].some((job) => job && keyOf(job.question) === keyOf(question));
    if (session && !waiting) this.#queue.push({ session, question, byHand: true });
    this.store.update({ refusal: null });
  }

  /**
   * The last question of this kind that was clicked for and is not yet answered, if any.
   * @param {Question["type"]} type
   */
  awaited(type) {
    return [this.#current, ...this.#queue].findLast((job) => job?.byHand && job.question.type === type)?.question;
  }

  /** Whether a question is being answered, or is about to be asked. */
  get isWorking() {
    return this.store.hasModel && (this.#current ?? this.#queue[0] ?? this.#firstNeed()) !== undefined;
  }

  /**
   * Stops such questions. What has arrived of an answer stays.
   * @param {Question["type"]} type
   */
  cancel(type) {
    this.#queue = this.#queue.filter(({ question }) => question.type !== type);
    if (this.#current?.question.type === type) this.socket.send({ type: "cancel" });
    this.store.update();
  }

  /** Clears the way for a chat. The need will be asked for again after it. */
  giveWay() {
    if (this.#current && !this.#current.byHand) this.socket.send({ type: "cancel" });
  }

  /** The server has gone, and the next one may answer what this one would not. */
  reset() {
    this.#current = null;
    this.#queue = [];
    this.#closed = new WeakMap();
    this.store.update({ asking: null, refusal: null });
  }

  /**
   * Takes the event if it belongs to the question in flight.
   * @param {SessionEvent} event
   */
  receive(event) {
    const job = this.#current;
    if (!job || !(isAnswer(event) || ("ask" in event && event.ask === job.ask))) return false;
    const { question } = job;
    if (event.type === "status") {
      const progress = question.type === "terrain" ? { terrainStatus: event } : {};
      this.store.update({ asking: { question, status: event }, ...progress });
    } else if (event.type === "answered") {
      this.#finish(job, event.reason);
    } else if (event.type === "error") {
      this.store.update({ refusal: { question, error: event }, notice: { text: event.message, isError: true } });
      this.#finish(job, "complete");
    } else {
      this.keep(job.session, event);
      this.store.update();
    }
    return true;
  }

  /** @type {(job: Job, reason: "complete" | "cancelled" | "pending") => void} */
  #finish({ session, question }, reason) {
    const closed = entryOf(this.#closed, session, () => new Set());
    if (reason !== "cancelled") closed.add(keyOf(question));
    if (reason === "pending") {
      setTimeout(() => {
        closed.delete(keyOf(question));
        this.store.update();
      }, POLL_MS);
    }
    this.#current = null;
    this.store.update({ asking: null });
  }

  /** Whether the question is about a turn that another client is still being sent. @param {Question} question */
  #isEarly(question) {
    return "turn" in question && question.turn === this.store.state.running?.user.turn;
  }

  /** @returns {Job | undefined} */
  #firstNeed() {
    const session = /** @type {Session} */ (this.store.state.session);
    for (const { need } of this.#needs) {
      for (const question of need()) {
        const open = question && !this.#closed.get(session)?.has(keyOf(question));
        if (open && !this.#isEarly(question) && this.store.canAsk("lens" in question ? question.lens : "main")) {
          return { session, question, byHand: false };
        }
      }
    }
  }

  /**
   * Controls that nobody clicked for can take a minute in a long chat, so they give way to any question. A why gives
   * way to that of another token. Either is asked for again when it is wanted.
   */
  #interruptSlowQuestion() {
    const job = this.#current;
    if (!job || job.byHand || job.interrupted) return;
    const { question, session } = job;
    if (question.type !== "effect" && question.type !== "why") return;
    const next = (this.#queue[0] ?? this.#firstNeed())?.question;
    const mayYield =
      question.type === "why" ? next?.type === "why" : !session.turnsById.get(question.turn)?.answers.verdict;
    job.interrupted = mayYield && !!next && keyOf(next) !== keyOf(question);
    if (job.interrupted) this.giveWay();
  }

  #askNext() {
    if (this.store.busy || !this.store.hasModel) return;
    if (this.#current) return this.#interruptSlowQuestion();
    const mustWait = this.#queue.length > 0 && this.#isEarly(this.#queue[0].question);
    const job = mustWait ? undefined : (this.#queue.shift() ?? this.#firstNeed());
    if (!job) return;
    const { session, question } = job;
    const turn = "turn" in question ? session.turnsById.get(question.turn) : undefined;
    this.#current = { ...job, ask: `${++this.#asked}` };
    this.socket.send({ ...question, ask: this.#current.ask, ...(turn && { source: sourceOf(turn) }) });
    this.store.update({ asking: { question, status: null } });
  }
}
