// The recordings in demo/, made by demo/record.py. A page with no server plays the first.
/** @type {{url: string, title: string, hash?: string}[]} `hash` is the view that it opens on. */
export const DEMOS = [
  { url: "demo/unsaid.json", title: "Paris and spiders, never said" },
  { url: "demo/rome.json", title: "Holds Rome, says the euro" },
  { url: "demo/hamlet.json", title: "Holds Shakespeare, says Ibsen" },
  {
    url: "demo/ask.json",
    title: "Paris climbs, under two lenses",
    hash: "#frame=4&view=paths&beside=logit&depth=all&pin=Paris",
  },
  { url: "demo/swap.json", title: "Swap France for Italy, get Rome", hash: "#frame=33" },
];
