import { buildSync } from "esbuild";

/** Imports a module of web/ that needs the schema as JSON, which Node loads only through a bundler. */
export function bundled(path) {
  const entry = new URL(`../../web/${path}`, import.meta.url).pathname;
  const [bundle] = buildSync({ entryPoints: [entry], bundle: true, format: "esm", write: false }).outputFiles;
  return import(`data:text/javascript,${encodeURIComponent(bundle.text)}`);
}
