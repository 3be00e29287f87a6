// Reads the recipes out of the manual, so that what is checked is what a reader copies.

import assert from "node:assert/strict";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";

const PAGE = new URL("../../../docs/recipes.md", import.meta.url);
/** The programs can import the SDK only from below `xtask/js`. */
const HOME = new URL("../recipes/", import.meta.url);

/** Writes each program of the page to a file, and returns the recipes. */
export async function extractRecipes() {
  const [shared, ...sections] = (await readFile(PAGE, "utf8")).split(/^## /m).slice(1);
  assert.notEqual(sections.length, 0, "the page has no recipes");
  await rm(HOME, { recursive: true, force: true });
  await mkdir(HOME);
  await saveProgram(shared);
  return Promise.all(
    sections.map(async (section) => ({
      title: titleOf(section),
      settings: block(section, "toml"),
      program: await saveProgram(section),
      output: block(section, "text"),
    })),
  );
}

/**
 * Returns the path of the file.
 * @param {string} section
 */
async function saveProgram(section) {
  const code = block(section, "js");
  const name = code.match(/^\/\/ (\w+\.mjs)\n/)?.[1] ?? assert.fail(`the program in "${titleOf(section)}" has no name`);
  const path = fileURLToPath(new URL(name, HOME));
  await writeFile(path, code, { flag: "wx" });
  return path;
}

/**
 * @param {string} section
 * @param {string} language
 */
function block(section, language) {
  const blocks = [...section.matchAll(/^```(\w+)\n(.*?)^```$/gms)].filter(([, name]) => name === language);
  assert.equal(blocks.length, 1, `"${titleOf(section)}" must have one block of ${language}`);
  return blocks[0][2];
}

/** @param {string} section */
function titleOf(section) {
  return section.slice(0, section.indexOf("\n"));
}
