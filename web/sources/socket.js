// The WebSocket, and getting it back. It does not know what the events mean.
/** @import { Protocol } from "../generated/protocol" */

const RETRY_MS = 1000;
const PATIENCE_MS = 5000;

/** Opens a WebSocket beside the page. @param {string} path */
export function socketAt(path) {
  const url = new URL(path, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}

export class Socket {
  /** @type {WebSocket | undefined} */
  #socket;
  #wanted = true;
  #isSilent = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #patience;

  /**
   * @param {object} handlers
   * @param {() => void} handlers.onOpen
   * @param {(event: Protocol["event"]) => void} handlers.onEvent
   * @param {(silent: boolean) => void} handlers.onSilence The server has stopped answering, or has started again.
   * @param {() => void} handlers.onClose
   */
  constructor(handlers) {
    this.handlers = handlers;
  }

  connect() {
    if (!this.#wanted) return;
    this.#socket = socketAt("ws");
    this.#socket.onopen = this.handlers.onOpen;
    this.#socket.onmessage = ({ data }) => {
      this.#heard();
      this.handlers.onEvent(JSON.parse(data));
    };
    this.#socket.onclose = () => {
      clearTimeout(this.#patience);
      this.#isSilent = false;
      this.handlers.onClose();
      setTimeout(() => this.connect(), RETRY_MS);
    };
  }

  #heard() {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    if (this.#isSilent) this.handlers.onSilence(false);
    this.#isSilent = false;
    clearTimeout(this.#patience);
    this.#patience = setTimeout(() => this.#check(), PATIENCE_MS);
  }

  /** A frozen server leaves its socket open, and a page cannot ping one. A server that is only busy still answers HTTP. */
  #check() {
    this.#patience = setTimeout(() => {
      this.#isSilent = true;
      this.handlers.onSilence(true);
    }, PATIENCE_MS);
    const ask = () => {
      if (this.#socket?.readyState !== WebSocket.OPEN) return;
      fetch("healthz", { cache: "no-store" }).then(
        () => this.#heard(),
        () => setTimeout(ask, PATIENCE_MS),
      );
    };
    ask();
  }

  giveUp() {
    this.#wanted = false;
  }

  /** @param {Protocol["request"]} request */
  send(request) {
    this.#socket?.send(JSON.stringify(request));
  }
}
