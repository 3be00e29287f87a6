// Runs Chromium for the tests of a file.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after } from "node:test";

import { chromium } from "playwright-core";

import { PATIENCE_MS } from "./inbox.js";

/** @typedef {import("playwright-core").Page} Page */

const HINT = "run this with `cargo xtask ci browser`";
const CHROMIUM = process.env.CHROMIUM ?? assert.fail(HINT);
const SCREENSHOTS = process.env.SCREENSHOTS ?? assert.fail(HINT);

export const PHONE = { viewport: { width: 375, height: 667 } };

/** If a page took it for HTML, it would have an `img`. */
export const MARKUP = `<img src=x onerror="x()">&amp;`;

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  // Neither the pages nor Chromium itself can reach another host.
  args: ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
after(() => browser.close());

/**
 * Opens a tab that has its own clock and storage. The test fails if a script throws, or if the page
 * goes against its Content-Security-Policy.
 * @param {import("node:test").TestContext} test
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function openTab(test, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1200, height: 800 }, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack ?? error.message));
  page.on("console", (message) => {
    if (/Content.Security.Policy/.test(message.text())) faults.push(message.text());
  });
  test.after(async () => {
    await context.close();
    // A hook that fails keeps the later ones, which end the test's servers, from running.
    test.after(() => assert.deepEqual(faults, []));
  });
  return page;
}

/**
 * Waits until an element that matches `selector` shows `text`.
 * @param {Page} page
 * @param {string} selector
 * @param {string | RegExp} text
 */
export function shown(page, selector, text) {
  return page.locator(selector, { hasText: text }).first().waitFor();
}

/**
 * @param {Page} page
 * @param {string} name
 */
export async function screenshot(page, name) {
  await page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), fullPage: true });
}

/**
 * Fails if anything reaches past the side of the window, or can be scrolled sideways.
 * @param {Page} page
 */
export async function assertFitsWidth(page) {
  const tooWide = await page.locator("html, body *").evaluateAll((all) =>
    all
      .filter((it) => {
        const { innerWidth, getComputedStyle } = it.ownerDocument.defaultView ?? globalThis;
        const scrolls = getComputedStyle(it).overflowX === "auto" || it.matches("html");
        const sticksOut = it.getBoundingClientRect().right > innerWidth && !it.closest("svg");
        return sticksOut || (scrolls && it.scrollWidth > it.clientWidth);
      })
      .map((it) => it.outerHTML.slice(0, 80)),
  );
  assert.deepEqual(tooWide, []);
}
