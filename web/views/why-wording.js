// A why in plain words, for the page and for its figure.
/** @import { Cause, Why } from "../generated/protocol" */
/** @import { Position } from "../state/session.js" */
import { textOfToken, tokenNamed } from "../state/vocabulary.js";
import { checkOf, probabilityAfter } from "../state/why.js";
import { finePercent, percent, spreadLabel, tokenLabel } from "./format.js";

/** A change of fewer nats than this is called a little one. */
const SLIGHT = 0.5;

export const NO_CAUSES = "No recorded word before this token is estimated to have helped it.";

/** The word as its token spells it, with any capital letter. @param {Cause} cause */
export function wordLabel({ word, token }) {
  const spelt = textOfToken(tokenNamed(token) ?? token).trim();
  return spelt.toLowerCase() === word ? spelt : word;
}

/** @type {(cause: Cause, token: Position) => string} */
export function standingLabel({ word, said }, { text }) {
  if (!said) return "unsaid";
  return word === text.trim().toLowerCase() ? "the word itself" : "in the text";
}

/** The token's probability with the word removed. @type {(why: Why, cause: Cause) => string} */
export const withoutLabel = (why, { measured }) =>
  measured == null ? "" : finePercent(probabilityAfter(why, measured));

/** The same under the random removals. @type {(why: Why, cause: Cause) => string} */
export const randomLabel = (why, { random }) =>
  random?.length ? spreadLabel(random.map((cost) => probabilityAfter(why, cost))) : "";

/**
 * What one word did for the token: a claim, and then the evidence for it.
 * @type {(why: Why, token: Position, cause: Cause) => [claim: string, evidence: string]}
 */
export function causeSentences(why, token, cause) {
  const { said, estimate, measured } = cause;
  const word = wordLabel(cause);
  const subject = said ? `“${word}”` : `The unsaid word “${word}”`;
  const verb = (/** @type {number} */ amount) => (amount > 0 ? "helped" : "hindered");
  if (measured == null) {
    return [`${subject} seems to have ${verb(estimate)}.`, "That is an estimate: no removal has checked it."];
  }
  const [before, after, random] = [percent(why.p), withoutLabel(why, cause), randomLabel(why, cause)];
  const fold = Math.exp(Math.abs(measured)).toLocaleString("en", { maximumSignificantDigits: 2 });
  const direction = measured > 0 ? "falls" : "rises";
  const change =
    before === after
      ? `stays at ${before}${fold === "1" ? "" : `, though its odds change ${fold}-fold`}`
      : `${direction} from ${before} to ${after}`;
  const evidence = `Take it out, and “${tokenLabel(token)}” ${change}.${random && ` Random removals leave ${random}.`}`;
  const check = checkOf(cause);
  if (check === "like random") return [`${subject} made no clear difference.`, evidence];
  return [
    `${subject} ${verb(measured)}${Math.abs(measured) < SLIGHT ? " a little" : ""}${check === "reversed" ? ", against the estimate" : ""}.`,
    evidence,
  ];
}
