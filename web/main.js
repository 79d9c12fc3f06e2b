// Joins sources, state and views.
/** @import { Asker } from "./sources/asker.js" */
import { Address } from "./sources/address.js";
import { Chat } from "./sources/chat.js";
import { Endpoint } from "./sources/endpoint.js";
import { Recordings } from "./sources/recordings.js";
import { Player } from "./state/player.js";
import { Store } from "./state/store.js";
import { aboutView } from "./views/about.js";
import { cloudView } from "./views/cloud.js";
import { compareView } from "./views/compare.js";
import { composerView } from "./views/composer.js";
import { conversationsView } from "./views/conversations.js";
import { countersView } from "./views/counters.js";
import { editorView } from "./views/editor.js";
import { figuresView } from "./views/figures.js";
import { gridView } from "./views/grid.js";
import { inspectorView } from "./views/inspector.js";
import { keyboardView } from "./views/keyboard.js";
import { ledgerView } from "./views/ledger.js";
import { mindView } from "./views/mind.js";
import { onDemand } from "./views/on-demand.js";
import { openView } from "./views/open.js";
import { pathsView } from "./views/paths.js";
import { placeholderView } from "./views/placeholder.js";
import { ribbonView } from "./views/ribbon.js";
import { settingsView } from "./views/settings.js";
import { shareView } from "./views/share.js";
import { shellView } from "./views/shell.js";
import { standingQuestionsView } from "./views/standing-questions.js";
import { switcherView } from "./views/switcher.js";
import { terrainView } from "./views/terrain.js";
import { timelineView } from "./views/timeline.js";
import { transcriptView } from "./views/transcript.js";
import { transportView } from "./views/transport.js";
import { warmUpView } from "./views/warm-up.js";
import { whyView } from "./views/why.js";
import { wordsView } from "./views/words.js";

/** @typedef {{store: Store, player: Player, chat: Chat, asker: Asker, recordings: Recordings, endpoint: Endpoint}} App */

/**
 * Binds its part of the page, and returns the function that brings it up to date with the state.
 * @typedef {(app: App) => (() => void) | void} View
 */

/** @type {View[]} The ledger and the transcript force a layout, which is cheapest before any change or after all. */
const VIEWS = [
  settingsView,
  shellView,
  ledgerView,
  aboutView,
  openView,
  conversationsView,
  shareView,
  figuresView,
  switcherView,
  keyboardView,
  composerView,
  transportView,
  inspectorView,
  countersView,
  mindView,
  wordsView,
  ribbonView,
  placeholderView,
  warmUpView,
  timelineView,
  cloudView,
  onDemand("edit-form", editorView, ({ state }) => state.draft !== null),
  onDemand("why", whyView),
  onDemand("paths", pathsView),
  onDemand("grid", gridView),
  onDemand("compare", compareView),
  terrainView,
  standingQuestionsView,
  transcriptView,
];

/** @param {App} app */
function mount(app) {
  const renderers = VIEWS.map((view) => view(app));
  let scheduled = false;
  const schedule = () => {
    if (scheduled) return;
    scheduled = true;
    requestAnimationFrame(() => {
      scheduled = false;
      for (const render of renderers) render?.();
    });
  };
  app.store.subscribe(schedule);
  schedule();
}

const store = new Store();
const player = new Player(store);
const chat = new Chat(store, player);
const [recordings, endpoint] = [new Recordings(store, player), new Endpoint(store, player)];
const app = { store, player, chat, asker: chat.asker, recordings, endpoint };
mount(app);
new Address(app).start();
