// Writes the generated sources and index.html. With --check, fails if any of them is stale.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { emojiFile } from "./emoji.js";
import { protocolFiles } from "./protocol.js";

const root = fileURLToPath(new URL("../..", import.meta.url));

/** @param {string} path */
const read = (path) => readFileSync(join(root, path), "utf8");

/** @param {Record<string, string>} files */
function emit(files) {
  for (const [path, text] of Object.entries(files)) {
    if (existsSync(join(root, path)) && read(path) === text) continue;
    if (process.argv.includes("--check")) {
      console.error(`${path} is stale. Run \`npm run build\` and commit the result.`);
      process.exitCode = 1;
    } else {
      writeFileSync(join(root, path), text);
    }
  }
}

/** @param {string} entry */
async function bundle(entry) {
  const { outputFiles } = await build({
    absWorkingDir: root,
    entryPoints: [entry],
    bundle: true,
    write: false,
    charset: "utf8",
    format: "iife",
  });
  return outputFiles[0].text;
}

emit({ ...(await protocolFiles(root)), ...emojiFile() });

/** @type {Record<string, string>} */
const parts = {
  notice: `<!-- Generated from web/ by \`npm run build\`. Do not edit.\n\n${read("web/NOTICE.txt")}-->`,
  icons: read("web/icons.svg"),
  stage: read("web/stage.html"),
  dialogs: read("web/dialogs.html"),
  style: `<style>\n${await bundle("web/styles/main.css")}</style>`,
  script: `<script>\n"use strict";\n${await bundle("web/main.js")}</script>`,
};
emit({ "index.html": read("web/page.html").replace(/<!-- insert (\w+) -->/g, (_, name) => parts[name]) });
