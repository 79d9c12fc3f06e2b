// Prompts to start with. Each brings up a telling word that is nowhere in the prompt, and a one-word answer keeps it out
// of the reply too. The chats are chosen for SmolLM2-1.7B-Instruct, and benchmarks/examples.py counts how often they
// work. The raw texts are chosen for SmolLM2-360M-Instruct and GPT-2.

const FOR_CHAT = [
  "What language is spoken in the city with the Kremlin? Answer with one word.",
  "Who wrote the play about the Prince of Denmark? Answer with one word.",
  "In which month does Santa bring presents? Answer with one word.",
  "What do the insects that live in hives make? Answer with one word.",
];

const FOR_RAW_TEXT = ["The insects that live in hives make", "The language spoken in the city with the Kremlin is"];

/** The swap is of a word that is never said, and its effect is on the reply's first token. */
export const SWAP_EXAMPLE = {
  prompt: "What is the capital of the country where the Louvre stands? Answer with one word.",
  edit: /** @type {const} */ ({ op: "swap", word: "France", to: "England" }),
};

/** @param {boolean} raw */
export const examplePrompts = (raw) => (raw ? FOR_RAW_TEXT : FOR_CHAT);
