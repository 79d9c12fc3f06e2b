// Why did it say that? The words that helped or hindered one token of a reply, and what removing them did.
/** @import { Cause, Why } from "../generated/protocol" */
/** @import { App, View } from "../main.js" */
/** @import { Position } from "../state/session.js" */
/** @import { Look } from "./why-flow.js" */
import { svg } from "../figures/svg.js";
import { draftAdding } from "../state/edits.js";
import { changes } from "../state/memo.js";
import { missingWhy } from "../state/questions.js";
import { explainedTokens, leadingCause, shownCauses, whyOf } from "../state/why.js";
import { palette } from "./canvas.js";
import { chip } from "./chips.js";
import { byId, classes, fill, h, setText, watchSize } from "./dom.js";
import { absenceLabel, HELD, progressLabel, signed, tokenLabel, wordBegunBy } from "./format.js";
import { drawFlow, drawRemoval, roomForCauses } from "./why-flow.js";
import { causeSentences, NO_CAUSES, randomLabel, withoutLabel, wordLabel } from "./why-wording.js";

const USUAL_ROWS = 6;
const ROW_PLOT = { width: 170, height: 22 };

/** @type {(size: {width: number, height: number}) => Look} */
const lookAt = (size) => ({ ...size, ink: (name) => `var(--${name})`, serif: palette().serif, sans: palette().sans });

/** Shows why a token of a reply was said. @type {(app: App, token: Position) => void} */
export function explain({ store, player }, token) {
  player.seek(token);
  store.update({ view: "why", cause: null, word: null });
}

/** @type {View} */
export function whyView(app) {
  const { store, player, chat, asker } = app;
  const flow = byId("why-flow");
  const size = watchSize(flow, () => store.update());
  /** @type {{token: Position, cause: Cause} | undefined} */
  let shown;

  asker.want(() => (store.view === "why" && store.explained ? [missingWhy(store.explained)] : []));

  flow.onclick = ({ target }) => {
    const { word, step } =
      /** @type {SVGElement | null} */ (/** @type {Element} */ (target).closest("[data-word], [data-step]"))?.dataset ??
      {};
    const source = shown?.token.turn.positions[Number(step)];
    if (word !== undefined) store.update({ cause: word });
    if (!source) return;
    player.seek(source);
    store.update({ view: "cloud" });
  };
  byId("why-remove").onclick = () => {
    const draft = shown && draftAdding(shown.token.turn, { op: "ablate", word: shown.cause.token });
    if (draft) chat.rerun(draft.turn, draft.edits);
  };
  byId("why-swap").onclick = () => {
    const draft = shown && draftAdding(shown.token.turn, { op: "swap", word: shown.cause.token });
    if (draft) store.update({ draft, refusal: null, word: null });
  };
  byId("why-inspect").onclick = () => shown && store.inspect(shown.cause.word, false);

  /** @type {(why: Why, cause: Cause, rows: Cause[], isChecking: boolean) => HTMLElement} */
  function row(why, cause, rows, isChecking) {
    const { word, said, estimate, measured } = cause;
    const { width, height } = ROW_PLOT;
    const plot = svg(
      "svg",
      { viewBox: `0 ${-height / 2} ${width} ${height}`, "aria-hidden": "true" },
      drawRemoval(cause, rows, lookAt(ROW_PLOT)),
    );
    const name = h("button", { value: word, ariaPressed: `${cause === shown?.cause}` }, wordLabel(cause));
    return h(
      "tr",
      { className: classes("", { unsaid: !said }), onclick: () => store.update({ cause: word }) },
      h("th", { scope: "row" }, name),
      h("td", {}, plot),
      h("td", {}, signed(estimate, 2)),
      h("td", {}, measured == null ? (isChecking ? "…" : "not tried") : signed(measured, 2)),
      h("td", { className: "without" }, withoutLabel(why, cause)),
      h("td", {}, randomLabel(why, cause)),
    );
  }

  /** @type {(token: Position, why: Why, isChecking: boolean) => void} */
  function draw(token, why, isChecking) {
    const picked = why.causes.find(({ word }) => word === store.state.cause);
    const chosen = picked ?? leadingCause(why);
    shown = chosen && { token, cause: chosen };
    const [claim, evidence] = chosen ? causeSentences(why, token, chosen) : [NO_CAUSES, ""];

    fill(byId("why-story"), h("b", {}, claim), " ", isChecking ? "Checking by taking it out…" : evidence);
    setText(byId("why-remove"), `Rerun without “${chosen ? wordLabel(chosen) : ""}”`);

    const causes = shownCauses(why, roomForCauses(size.width), picked);
    const scene = { why, token, causes, chosen, layers: store.state.session?.hello.layers ?? [] };
    const label = `From the text, through the words ${causes.map(({ word }) => word).join(", ")}, to “${tokenLabel(token)}”`;
    fill(flow, size.width > 0 && svg("svg", { role: "img", "aria-label": label }, drawFlow(scene, lookAt(size))));

    const rows = shownCauses(
      why,
      Math.max(USUAL_ROWS, why.causes.filter(({ measured }) => measured != null).length + 1),
      picked,
    );
    const hadFocus = byId("why-rows").contains(document.activeElement);
    fill(byId("why-rows"), ...rows.map((cause) => row(why, cause, rows, isChecking)));
    if (hadFocus) /** @type {HTMLElement | null} */ (byId("why-rows").querySelector('[aria-pressed="true"]'))?.focus();
    fill(byId("why-notes"), ...(why.notes ?? []).map((note) => h("li", {}, note)));
  }

  /** @param {Position | undefined} token */
  function absence(token) {
    const { asking, session } = store.state;
    if (!token || !session) return "Once there is a reply, click any token of it to see why the model said that.";
    if (store.holds(token)) return "The reply is held until playback reaches it.";
    if (asking?.question.type === "why") return `Tracing it back through the layers…${progressLabel(asking.status)}`;
    return absenceLabel(store, token.turn, session.lensView("main", "english"), "Why this token was said");
  }

  const [changed, recordedChanged] = [changes(), changes()];
  return () => {
    const { asking, recording, cause } = store.state;
    const token = store.explained;
    const isHeld = !!token && store.holds(token);
    const why = token && !isHeld ? whyOf(token) : undefined;
    // All removals come in one event, so a word that has none by then will get none.
    const isChecking =
      asking?.question.type === "why" &&
      asking.question.pos === why?.pos &&
      !!why?.causes.every(({ measured }) => measured == null);

    setText(
      byId("why-token"),
      token && !isHeld ? (store.state.preferences.holdReply ? tokenLabel : wordBegunBy)(token) : token ? HELD : "that",
    );
    setText(byId("why-note"), why ? "" : absence(token));
    byId("why-result").hidden = !why?.causes.length;
    byId("why-story").hidden = !why;
    if (changed(why, token, cause, isChecking, size.width, size.height) && token && why) draw(token, why, isChecking);

    byId("why-actions").hidden = !why || !shown;
    for (const id of ["why-remove", "why-swap"]) {
      Object.assign(byId(id), { hidden: !store.hasModel || recording !== null, disabled: !chat.canSend });
    }
    if (!recordedChanged(token, token?.turn.answers.whys, store.revealed)) return;
    const others = token ? explainedTokens(token.turn).filter((other) => other !== token && !store.holds(other)) : [];
    const chips = others.map((other) => chip(tokenLabel(other), "", { onclick: () => explain(app, other) }));
    fill(byId("why-others"), chips.length > 0 && h("small", {}, "Recorded for"), ...chips);
  };
}
