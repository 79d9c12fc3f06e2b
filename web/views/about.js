// Says which model, lens and path the readouts come from, and how the server is.
/** @import { Hello } from "../generated/protocol" */
/** @import { View } from "../main.js" */
import { changes } from "../state/memo.js";
import { byId, facts, fill, h, setText } from "./dom.js";
import { lensLabel, linkLabel } from "./format.js";

/** @param {Hello} hello */
function provenance(hello) {
  const { lens } = hello;
  const accuracy = lens?.approximate ? "Approximate: it stands in for an exactly fitted J-lens." : "Not approximate.";
  const others = hello.lenses?.filter(({ name }) => name !== "main") ?? [];
  return facts([
    ["Model", hello.model],
    ["Why this model", hello.chosen],
    ["Revision", hello.revision],
    ["Layers read", `${hello.layers.join(", ")} (of ${hello.n_layers}, counted from 0)`],
    ["Lens", lensLabel(hello, "main")],
    ["How it was made", lens?.method],
    ["Accuracy", lens && accuracy],
    ["Source", lens?.source],
    ["Passages", lens?.n_prompts?.toString()],
    ["Fitted positions", lens?.positions?.join(" to ")],
    ["Lens revision", lens?.revision],
    ["SHA-256", lens?.sha256],
    ...others.map(
      ({ name, info }) =>
        /** @type {[string, string]} */ ([lensLabel(hello, name), `${info.method} Source: ${info.source}.`]),
    ),
    ["Weights", hello.quantization && `Quantised to ${hello.quantization}`],
    ["Arithmetic", [hello.dtype, hello.device].filter(Boolean).join(" on ")],
    ["Sublens", hello.version],
  ]);
}

/** @type {View} */
export function aboutView({ store }) {
  const changed = changes();
  return () => {
    const { session, link, recording, source } = store.state;
    const isLive = recording === null || source?.kind === "endpoint";
    setText(byId("link"), isLive ? linkLabel(link) : "recording");
    byId("link").dataset.stage = isLive ? (link.silent ? "lost" : link.stage) : "recording";
    byId("link").title = (isLive && link.status?.message) || "";
    const hello = session?.hello;
    if (!changed(hello)) return;
    byId("instrument").hidden = !hello;
    if (!hello) return;
    fill(
      byId("instrument"),
      h("span", { className: "model" }, hello.model.split(/[/\\]/).findLast(Boolean)),
      hello.quantization && h("span", { className: "badge" }, hello.quantization),
      h("span", { className: "lens" }, lensLabel(hello, "main")),
      hello.lens?.approximate && h("span", { className: "badge" }, "approximate"),
    );
    fill(byId("provenance"), ...provenance(hello));
  };
}
