// Text on the page that remembers where each character came from, so that tokens can be lit and clicked
// without an element for each.
/** @import { Piece } from "../state/markdown.js" */
/** @import { Turn } from "../state/session.js" */
import { partsOf } from "../state/reasoning.js";
import { h } from "./dom.js";

/**
 * Plain text in blocks, cut at a line break or else at a space, since one very long block is slow to paint.
 * @param {string} source
 * @returns {Piece[]}
 */
function plainBlocks(source, from = 0, to = source.length, className = "") {
  const blocks = source.slice(from, to).matchAll(/.{1,2000}$|.{1,2000}\n|.{1,2000} |.{1,2000}/gsu);
  return [...blocks].map(({ 0: text, index }) => ({
    tag: "div",
    className,
    children: [{ start: from + index, end: from + index + text.length }],
  }));
}

/**
 * A reply without its markup: reasoning as plain text that is set apart, and the answer as `format` divides it.
 * Text from `until` on is left out.
 * @type {(turn: Turn, format?: (source: string, from: number, to: number) => Piece[], until?: number) => Piece[]}
 */
export const replyPieces = (turn, format = plainBlocks, until = turn.reply.length) =>
  partsOf(turn).flatMap(({ kind, start, end }) =>
    kind === "answer"
      ? format(turn.reply, start, Math.min(end, until))
      : plainBlocks(turn.reply, start, Math.min(end, until), "reasoning"),
  );

/** @type {(x: number, y: number) => {offsetNode: Node, offset: number} | null} */
function caretAt(x, y) {
  if (document.caretPositionFromPoint) return document.caretPositionFromPoint(x, y);
  const range = document.caretRangeFromPoint(x, y); // Safari before 26.2.
  return range && { offsetNode: range.startContainer, offset: range.startOffset };
}

/** Older browsers cannot light text, and show it plain. @type {(name: string, ...ranges: (Range | null | undefined)[]) => void} */
export function light(name, ...ranges) {
  CSS.highlights?.set(name, new Highlight(...ranges.filter((range) => range != null)));
}

export class Prose {
  /** @type {{node: Text, start: number, end: number}[]} */
  #leaves = [];
  /** @type {Element | undefined} */
  #lastLit;

  /** @param {string} className */
  constructor(className) {
    this.element = h("div", { className, dir: "auto" });
  }

  /** @type {(source: string, pieces?: Piece[]) => void} Without pieces, the source is shown as it is. */
  show(source, pieces) {
    this.#leaves = [];
    const nodes = (pieces ?? plainBlocks(source)).map((piece) => this.#build(source, piece));
    this.element.replaceChildren(...nodes);
  }

  /**
   * The characters on show from `start` up to `end`. Markdown's marks are not among them.
   * @type {(start: number, end: number) => Range | null}
   */
  range(start, end) {
    const first = this.#leaves.find((leaf) => leaf.end > start);
    const last = this.#leaves.findLast((leaf) => leaf.start < end);
    if (!first || !last || start >= end || first.start > last.start) return null;
    const range = new Range();
    range.setStart(first.node, Math.max(start, first.start) - first.start);
    range.setEnd(last.node, Math.min(end, last.end) - last.start);
    return range;
  }

  /**
   * Dims the blocks after the one in which the range starts, and returns what is left of the range.
   * A highlight over all of a long text would take most of a frame to paint.
   * @type {(range: Range | null) => Range | null}
   */
  dimBlocksOf(range) {
    const block = [...this.element.children].find((child) => child.contains(range?.startContainer ?? null));
    if (block !== this.#lastLit) {
      this.#lastLit?.classList.remove("last-lit");
      block?.classList.add("last-lit");
      this.#lastLit = block;
    }
    if (block?.nextSibling) range?.setEndAfter(block);
    return range;
  }

  /**
   * The offset in the source of the character under a point.
   * @type {(x: number, y: number) => number | undefined}
   */
  offsetAt(x, y) {
    const caret = caretAt(x, y);
    const leaf = this.#leaves.find(({ node }) => node === caret?.offsetNode);
    if (!caret || !leaf) return undefined;
    // A caret lies between two characters.
    return [leaf.start + caret.offset, leaf.start + caret.offset - 1].find((offset) =>
      [...(this.range(offset, offset + 1)?.getClientRects() ?? [])].some(
        (box) => x >= box.left && x <= box.right && y >= box.top - 4 && y <= box.bottom + 4,
      ),
    );
  }

  /** @type {(source: string, piece: Piece) => Node} */
  #build(source, piece) {
    if (!("tag" in piece)) {
      const node = new Text(source.slice(piece.start, piece.end));
      this.#leaves.push({ node, ...piece });
      return node;
    }
    const { tag, className, href, marker, depth, children } = piece;
    const element = document.createElement(marker ? "div" : tag);
    element.append(...children.map((child) => this.#build(source, child)));
    if (className) element.className = className;
    if (href) Object.assign(element, { href, title: href, target: "_blank", rel: "noopener noreferrer" });
    if (marker) {
      Object.assign(element, { className: "item", style: `--depth: ${depth}` });
      element.dataset.marker = /\d/.test(marker) ? marker : "•";
    }
    return element;
  }
}
