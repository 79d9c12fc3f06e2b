// What to send for a message, given the turns before it.
/** @import { Chat, Hello, Intervention } from "../generated/protocol" */
/** @import { Given } from "./conversation.js" */
/** @import { Turn } from "./session.js" */
/** @import { State } from "./store.js" */
import { givenOf, messagesOf, turnsBehind } from "./conversation.js";
import { editsOf } from "./edits.js";

// The same as in sublens/protocol/requests.py.
const DEFAULT_LENGTH = 220;

/** @type {(settings: State["settings"], hello: Hello | undefined) => boolean} */
export const isRaw = (settings, hello) => settings.raw || hello?.chat === false;

/**
 * Whether a message after this turn goes in as raw text. A written conversation goes on even with no chat template.
 * @type {(parent: Turn | null, settings: State["settings"], hello: Hello | undefined) => boolean}
 */
export const isRawAfter = (parent, settings, hello) =>
  turnsBehind(parent)[0]?.user.messages ? settings.raw : isRaw(settings, hello);

/** @type {(text: string, parent: Turn | null, settings: State["settings"], hello: Hello, given?: Given) => Chat} */
export function chatRequest(text, parent, settings, hello, given = {}) {
  const { temperature, top_p, seed, system } = settings;
  const max_tokens = settings.max_tokens ?? undefined;
  const thinking = settings.thinking && hello.thinking === true;
  /** @type {Chat} */
  const request = { type: "chat", max_tokens, temperature, top_p, seed, thinking, parent: parent?.user.turn };
  if (given.messages) return { ...request, ...given };
  if (isRawAfter(parent, settings, hello) && !given.prefill) return { ...request, stop: given.stop, prompt: text };

  const first = turnsBehind(parent)[0]?.user;
  return {
    ...request,
    ...given,
    ...(first?.messages && { written: "reply", tools: first.tools ?? undefined }),
    messages: [...messagesOf(parent, system), { role: "user", content: text }],
  };
}

/**
 * The settings that the turn ran with. Those that it did not record are taken from `settings`.
 * @type {(turn: Turn, settings: State["settings"]) => State["settings"]}
 */
export function settingsOf({ user }, settings) {
  const own = { ...settings, ...user.settings, system: user.settings?.system ?? "" };
  // Only a turn that was sent with no length has room for reasoning.
  return user.settings?.reasoning_tokens == null ? own : { ...own, max_tokens: null };
}

/**
 * The names of the settings that would now make the turn run differently, apart from the seed.
 * @type {(turn: Turn, settings: State["settings"], hello: Hello) => string[]}
 */
export function changedSettings(turn, settings, hello) {
  const [then, now] = [settingsOf(turn, settings), settings].map((one) => {
    const raw = isRaw(one, hello);
    return Object.entries({
      temperature: one.temperature,
      "top-p": one.top_p,
      length: one.max_tokens ?? DEFAULT_LENGTH,
      "raw text": raw && !turn.user.messages,
      "system prompt": raw || turn.user.messages ? "" : one.system.trim(),
      "thinking mode": !raw && one.thinking && hello.thinking === true,
    });
  });
  return then.filter(([, value], i) => value !== now[i][1]).map(([name]) => name);
}

/**
 * The turn again, with its own seed and settings. Stacked edits keep comparing with the run that the first was made on.
 * A turn that was made by taking an edit off, or by changing one, is not stacked on the run that it was made from.
 * @type {(turn: Turn, settings: State["settings"], hello: Hello) => Chat}
 */
export function rerunRequest(turn, settings, hello) {
  const { user, parent, baseline } = turn;
  const own = editsOf(turn).map((edit) => JSON.stringify(edit));
  const isStacked = own.length && baseline && editsOf(baseline).every((edit) => own.includes(JSON.stringify(edit)));
  const request = chatRequest(user.text, parent, settingsOf(turn, settings), hello, givenOf(turn));
  return { ...request, baseline: isStacked ? user.baseline : user.turn };
}

/**
 * What a turn records beyond the default readout. Whatever is not in use is left out, and so costs nothing.
 * @type {(state: State, edits: Intervention[]) => Partial<Chat>}
 */
export function extrasOf({ pins, vocabulary, view, lens, beside }, edits) {
  return {
    ...(pins.length > 0 && { watch: pins }),
    ...(vocabulary !== "english" && { vocabulary }),
    ...(view === "grid" && (lens === "main" || beside === "main") && { grid: true }),
    ...(edits.length > 0 && { interventions: edits }),
  };
}
