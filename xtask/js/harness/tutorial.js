// Reads the tutorial's browser client out of the manual, so that what is checked is what a reader copies.

import assert from "node:assert/strict";
import { mkdir, readFile, writeFile } from "node:fs/promises";

const PAGE = new URL("../../../docs/gateway.md", import.meta.url);
/** The type checker finds the SDK only from below `xtask/js`. */
const HOME = new URL("../tutorial/", import.meta.url);

/** Returns the code that the page tells its reader to save as `chat.js`. */
export async function browserClient() {
  const page = await readFile(PAGE, "utf8");
  return page.match(/^```js\n(\/\/ chat\.js\n.*?)^```$/ms)?.[1] ?? assert.fail("docs/gateway.md has no chat.js");
}

/** Writes that code to a file, for the linter and the type checker. */
export async function extractBrowserClient() {
  await mkdir(HOME, { recursive: true });
  await writeFile(new URL("chat.js", HOME), await browserClient());
}
