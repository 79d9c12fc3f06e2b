// Puts recordings on show, and keeps the address in step so that it can be shared.
/** @import { Player } from "../state/player.js" */
/** @import { Session } from "../state/session.js" */
/** @import { Store } from "../state/store.js" */
import { parseSelection } from "../state/selection.js";
import { DEMOS } from "./demos.js";
import { fetchSession, parseSession, readSession } from "./file.js";

export class Recordings {
  /** The session that this page's address leads to, if any. @type {Session | null} */
  #addressed = null;
  #newestRequest = 0;

  /** @param {Store} store @param {Player} player */
  constructor(store, player) {
    this.store = store;
    this.player = player;
    addEventListener("hashchange", () => this.followLink());
    store.subscribe(() => {
      if (this.#addressed && store.state.session !== this.#addressed) this.#setAddress(null, "");
    });
  }

  /** Whether someone who follows a link to this page gets the session on show. */
  get isAddressed() {
    return this.#addressed !== null;
  }

  /** @param {File} file */
  async openFile(file) {
    await this.#show(file.name, () => readSession(file, file.name));
  }

  /** @type {(url: string, hash?: string) => Promise<void>} */
  async openUrl(url, hash = "") {
    const demo = DEMOS.find((candidate) => candidate.url === url);
    const title = demo?.title ?? url.slice(url.lastIndexOf("/") + 1);
    const session = await this.#show(title, () => fetchSession(url));
    if (!session) return;
    this.#setAddress(
      session,
      `?${new URLSearchParams({ replay: url })}`.replaceAll("%2F", "/") + (hash || demo?.hash || ""),
    );
    this.followLink();
  }

  /** @param {string} text */
  async openEmbedded(text) {
    this.#addressed = await this.#show("This page", async () => parseSession(text, "This page's session"));
    this.followLink();
  }

  followLink() {
    const parameters = new URLSearchParams(location.hash.slice(1));
    const wanted = parameters.get("frame");
    const moments = this.store.state.session?.moments;
    if (!moments?.length) return;
    this.store.update({
      ...parseSelection(parameters),
      ...(parameters.get("word") && { word: parameters.get("word") }),
    });
    if (wanted === null) return;
    const moment = /^\d+$/.test(wanted) ? moments[Number(wanted)] : undefined;
    this.player.seek(moment ?? moments[moments.length - 1]);
    if (!moment) this.store.complain(`There is no frame ${wanted}: they run from 0 to ${moments.length - 1}.`);
  }

  /** @type {(name: string, read: () => Promise<Session>) => Promise<Session | null>} */
  async #show(name, read) {
    const request = ++this.#newestRequest;
    this.store.update({ notice: { text: `Opening ${name}…`, isError: false } });
    try {
      const session = await read();
      if (request !== this.#newestRequest) return null;
      this.player.load(session, name);
      return session;
    } catch (error) {
      this.store.complain(/** @type {Error} */ (error).message);
      return null;
    }
  }

  /** @type {(session: Session | null, query: string) => void} */
  #setAddress(session, query) {
    this.#addressed = session;
    history.replaceState(null, "", location.pathname + query);
  }
}
