import { test } from "node:test";

import { openTab, shown } from "../harness/browser.js";
import { Gateway, OPEN } from "../harness/gateway.js";
import { sign } from "../harness/tokens.js";

/**
 * Runs in the page, and writes what it hears into the body.
 * @param {string} token
 */
function follow(token) {
  const { document, EventSource } = /** @type {any} */ (globalThis);
  const request = encodeURIComponent(JSON.stringify({ token, subs: { news: {} } }));
  document.body.textContent = "";
  new EventSource(`/connection/uni_sse?cf_connect=${request}`).onmessage = (/** @type {any} */ { data }) => {
    const { connect, pub, disconnect } = JSON.parse(data);
    const news = connect?.subs.news;
    const start = news && (news.recovered ? "recovered" : news.was_recovering ? "lost" : "new");
    document.body.textContent += `${start ?? pub?.data ?? disconnect?.code ?? ""} `;
  };
}

test("a bare EventSource misses nothing in a restart, and is told after a crash", { timeout: 60_000 }, async (t) => {
  const gateway = await Gateway.start(t, { clients: { transports: ["uni_sse"] }, channels: { default: OPEN } });
  const page = await openTab(t);
  await page.goto(`${gateway.chatUrl}readyz`);
  await page.evaluate(follow, await sign({ sub: "ann" }));
  await shown(page, "body", "new");
  await gateway.publish("news", 1);

  await gateway.stop("SIGTERM");
  await gateway.start();
  await gateway.publish("news", 2, 3);
  await shown(page, "body", "new 1 3001 recovered 2 3");

  await gateway.stop("SIGKILL");
  await gateway.start();
  await shown(page, "body", "recovered 2 3 lost");
});
