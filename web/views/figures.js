// The views as figures and tables, under Share.
/** @import { Figure, Kind, Subject } from "../figures/figure.js" */
/** @import { View } from "../main.js" */
import { cloudFigure, lensesFigure } from "../figures/cloud.js";
import { tableCsv } from "../figures/csv.js";
import { editFigure } from "../figures/edit.js";
import { effectFigure, sweepFigure } from "../figures/effect.js";
import { addressOf, figurePng, figureSvg } from "../figures/figure.js";
import { gridFigure } from "../figures/grid.js";
import { pathsFigure } from "../figures/paths.js";
import { terrainFigure } from "../figures/terrain.js";
import { traceFigure } from "../figures/trace.js";
import { whyFigure } from "../figures/why.js";
import { changes } from "../state/memo.js";
import { byId, fill, h, setText } from "./dom.js";
import { download } from "./saving.js";

/** By the name that their files get. @type {Record<string, Kind>} */
const KINDS = {
  cloud: cloudFigure,
  why: whyFigure,
  trace: traceFigure,
  grid: gridFigure,
  paths: pathsFigure,
  lenses: lensesFigure,
  compare: editFigure,
  effect: effectFigure,
  sweep: sweepFigure,
  terrain: terrainFigure,
};

/** @type {View} */
export function figuresView({ store, asker }) {
  const dialog = byId("share", HTMLDialogElement);
  const options = Object.entries(KINDS).map(([value, { name }]) => h("option", { value }, name));
  const choice = h("select", { ariaLabel: "Figure", onchange: choose }, ...options);
  const preview = h("img");
  const reason = h("p", { role: "status" });
  /** @type {{figure: Figure, source: string} | null} */
  let drawn = null;
  let openings = 0;

  /** @type {(extension: string, title: string, content: (drawing: NonNullable<typeof drawn>) => string | Promise<Blob>) => HTMLButtonElement} */
  function saver(extension, title, content) {
    async function onclick() {
      const [{ session }, name] = [store.state, `${choice.value}.${extension}`];
      if (session && drawn) download(session, await content(drawn), name);
    }
    return h("button", { className: "outlined", title, onclick }, extension.toUpperCase());
  }
  const savers = [
    saver("svg", "A drawing with real text", ({ source }) => source),
    saver("png", "A picture, sharp enough to print", ({ source }) => figurePng(source)),
    saver("csv", "The figure's numbers", ({ figure }) => tableCsv(figure.rows)),
  ];

  /** @returns {Subject | null} */
  function subjectNow() {
    const { session, cursor } = store.state;
    return dialog.open && session && cursor ? { store, session, cursor } : null;
  }

  asker.want(() => {
    const subject = subjectNow();
    return (subject && KINDS[choice.value].needs?.(subject)) ?? [];
  });
  dialog.addEventListener("opening", () => {
    fill(byId("figures"), h("h3", {}, "Figure"), h("p", { className: "beside" }, choice, ...savers), reason, preview);
    choice.value = store.view === "cloud" && store.beside ? "lenses" : store.view;
    openings += 1;
    store.update();
  });

  function choose() {
    render();
    store.update();
  }

  const changed = changes();
  function render() {
    if (!dialog.open) return;
    const { cursor, asking, running } = store.state;
    // A running turn would have it drawn again for every token.
    if (!changed(openings, choice.value, cursor, running ?? store.timeline, asking?.question)) return;
    const subject = subjectNow();
    const figure = subject ? KINDS[choice.value].draw(subject) : "There is nothing to draw yet.";
    drawn = typeof figure === "string" ? null : { figure, source: figureSvg(figure) };
    setText(reason, typeof figure === "string" ? figure : "");
    preview.hidden = !drawn;
    if (drawn) Object.assign(preview, { src: addressOf(drawn.source), alt: drawn.figure.title });
    for (const button of savers) button.disabled = !drawn;
  }
  return render;
}
