// The recordings in demo/, made by demo/record.py. The first plays on a page with no server, and while a model loads.
/** @type {{url: string, title: string, view?: string}[]} `view` is what it opens on, as an address spells it. */
export const DEMOS = [
  { url: "demo/unsaid.json", title: "Christmas, Hamlet and Paris, never said", view: "view=cloud" },
  { url: "demo/why.json", title: "Why “Russian”? Because of Moscow", view: "frame=47" },
  { url: "demo/swap.json", title: "Swap France for Italy, get Rome", view: "frame=33" },
  { url: "demo/ask.json", title: "From a kiwi to New Zealand", view: "frame=6&view=paths&depth=all" },
];
