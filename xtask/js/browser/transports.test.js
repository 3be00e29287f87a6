import { once } from "node:events";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";

import { behindEachBalancer, chat } from "../harness/balanced.js";
import { openTab } from "../harness/browser.js";

const SDK = fileURLToPath(new URL("../node_modules/centrifuge/dist/centrifuge.js", import.meta.url));

/**
 * Returns the origin of an empty page.
 * @param {import("node:test").TestContext} test
 */
async function startSite(test) {
  const site = createServer((_, response) => response.end("<!doctype html>")).listen(0, "127.0.0.1");
  test.after(() => site.close());
  await once(site, "listening");
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (site.address()).port}`;
}

behindEachBalancer("a page of another origin", async (t) => {
  const [origin, page] = [await startSite(t), await openTab(t)];
  await page.goto(origin);
  await page.addScriptTag({ path: SDK });
  return { origins: [origin], play: (plan) => page.evaluate(chat, plan) };
});
