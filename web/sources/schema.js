// Checks events against the generated JSON Schema. It knows only the keywords that the events use.
import schema from "../generated/schema.json";

/**
 * Null if the value is sound; else the path to what is wrong, and what should be there.
 * @typedef {(value: any) => string | null} Check
 */

/** @type {Record<string, [name: string, test: (value: unknown) => boolean]>} */
const TYPES = {
  string: ["text", (value) => typeof value === "string"],
  number: ["a number", Number.isFinite],
  integer: ["a whole number", Number.isInteger],
  boolean: ["true or false", (value) => typeof value === "boolean"],
  null: ["null", (value) => value === null],
  array: ["a list", Array.isArray],
  object: ["an object", (value) => typeof value === "object" && value !== null && !Array.isArray(value)],
};

/** @type {(node: any) => Check} */
function compile(node) {
  // An empty schema, or `true`, allows any value.
  if (!node.$ref && !node.anyOf && !node.enum && !node.type) return () => null;
  if (node.$ref) return compile(/** @type {any} */ (schema.$defs)[node.$ref.split("/").at(-1)]);
  if (node.anyOf) {
    const [first, ...others] = /** @type {Check[]} */ (node.anyOf.map(compile));
    return (value) => (others.some((check) => !check(value)) ? null : first(value));
  }
  if (node.enum) return (value) => (node.enum.includes(value) ? null : ` should be one of ${node.enum.join(", ")}`);
  const [name, test] = TYPES[node.type];
  const inside = node.properties ? compileFields(node) : (INSIDES[node.type]?.(node) ?? (() => null));
  return (value) => (test(value) ? inside(value) : ` should be ${name}`);
}

/** @type {(node: any) => Check} */
function compileFields({ properties, required = [] }) {
  const fields = Object.keys(properties).map((key) => ({ key, check: compile(properties[key]) }));
  return (value) => {
    for (const { key, check } of fields) {
      const problem = value[key] === undefined ? required.includes(key) && " is missing" : check(value[key]);
      if (problem) return `.${key}${problem}`;
    }
    return null;
  };
}

/** @type {(node: any) => Check} */
function compileItems({ items, prefixItems }) {
  /** @type {Check[]} */
  const checks = (prefixItems ?? [items]).map(compile);
  return (value) => {
    if (prefixItems && value.length !== checks.length) return ` should have ${checks.length} entries`;
    for (let i = 0; i < value.length; i++) {
      const problem = checks[prefixItems ? i : 0](value[i]);
      if (problem) return `.${i}${problem}`;
    }
    return null;
  };
}

/** An object with keys of its own choosing. @type {(node: any) => Check} */
function compileValues({ additionalProperties }) {
  const check = compile(additionalProperties);
  return (value) => {
    for (const key of Object.keys(value)) {
      const problem = check(value[key]);
      if (problem) return `.${key}${problem}`;
    }
    return null;
  };
}

/** @type {Record<string, (node: any) => Check>} */
const INSIDES = { array: compileItems, object: compileValues };

const CHECKS = new Map(
  Object.entries(schema.properties.event.discriminator.mapping).map(([type, $ref]) => [type, compile({ $ref })]),
);

export const FORMAT = schema.$defs.Hello.properties.format.default;

/**
 * What is wrong with the event's fields, if anything. Unknown types and fields are sound.
 * @param {any} event
 */
export function fieldProblem(event) {
  if (typeof event?.type !== "string") return 'it has no "type"';
  return CHECKS.get(event.type)?.(event)?.slice(1) ?? null;
}
