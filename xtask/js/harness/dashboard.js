// Steps that the dashboard's tests share.

import { openTab, shown } from "./browser.js";
import { API_KEY } from "./gateway.js";

/**
 * @typedef {import("playwright-core").Page} Page
 * @typedef {{ dashboardUrl: string }} Server
 */

/** @type {(page: Page, server: Server) => Promise<Page>} */
export async function signIn(page, server) {
  await page.goto(server.dashboardUrl);
  await page.locator("#key:focus").waitFor();
  await page.keyboard.insertText(API_KEY);
  await page.keyboard.press("Enter");
  await shown(page, "#state", "serving");
  return page;
}

/**
 * @param {import("node:test").TestContext} test
 * @param {Server} server
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function openDashboard(test, server, options) {
  return signIn(await openTab(test, options), server);
}

/** @type {(page: Page, label: string, text: string) => Promise<void>} */
export async function submit(page, label, text) {
  await page.getByRole("textbox", { name: label, exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

/** @type {(page: Page, phase: string) => Promise<void>} */
export const inPhase = (page, phase) => shown(page, "#phases [aria-current] b", phase);
