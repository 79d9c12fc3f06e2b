// Puts recordings on show: a file, an address, or the session inside this page.
/** @import { Player } from "../state/player.js" */
/** @import { Session } from "../state/session.js" */
/** @import { Source, Store } from "../state/store.js" */
import { DEMOS } from "./demos.js";
import { embeddedText } from "./embedded.js";
import { fetchSession, parseSession } from "./file.js";

export class Recordings {
  /** The file that was opened last, so that Back can return to it. @type {{source: Source, session: Session, name: string} | undefined} */
  #file;
  #newestRequest = 0;

  /** @param {Store} store @param {Player} player */
  constructor(store, player) {
    this.store = store;
    this.player = player;
  }

  /** Whether someone who follows a link to this page gets the session on show. */
  get isAddressed() {
    const kind = this.store.state.source?.kind;
    return kind === "url" || kind === "page";
  }

  /** @type {(text: string, name: string) => Promise<void>} */
  async openFile(text, name) {
    /** @type {Source} */
    const source = { kind: "file", id: `${Math.random()}` };
    const session = await this.#show(source, name, async () => parseSession(text, name));
    if (session) this.#file = { source, session, name };
  }

  /** Returns false if the page no longer has that file. @type {(id: string, view: string) => boolean} */
  reopenFile(id, view) {
    if (this.#file?.source.id !== id) return false;
    this.player.load(this.#file.session, this.#file.source, this.#file.name, view);
    return true;
  }

  /** @type {(url: string, view?: string) => Promise<void>} */
  async openUrl(url, view = "") {
    const demo = DEMOS.find((candidate) => candidate.url === url);
    const title = demo?.title ?? url.slice(url.lastIndexOf("/") + 1);
    await this.#show({ kind: "url", id: url }, title, () => fetchSession(url), view || demo?.view);
  }

  /**
   * Plays the first demo, unless the wait that it fills is over by the time that it has been fetched.
   * Returns whether it did.
   * @param {() => boolean} isWaiting
   */
  async openWhile(isWaiting) {
    const { url, title, view = "" } = DEMOS[0];
    // Nobody asked for it, so without it the stage simply goes on showing the server's progress.
    const session = isWaiting() && (await fetchSession(url).catch(() => null));
    if (!session || !isWaiting()) return false;
    this.player.load(session, { kind: "demo", id: url }, title, view);
    return true;
  }

  /** @param {string} view */
  async openEmbedded(view) {
    const read = async () => parseSession(embeddedText(), "This page's session");
    await this.#show({ kind: "page", id: "" }, "This page", read, view);
  }

  /** @type {(source: Source, name: string, read: () => Promise<Session>, view?: string) => Promise<Session | null>} */
  async #show(source, name, read, view = "") {
    const request = ++this.#newestRequest;
    this.store.update({ notice: { text: `Opening ${name}…`, isError: false } });
    try {
      const session = await read();
      if (request !== this.#newestRequest) return null;
      this.player.load(session, source, name, view);
      return session;
    } catch (error) {
      this.store.complain(/** @type {Error} */ (error).message);
      return null;
    }
  }
}
