// Has Chromium send each line of the input over one secure WebSocket, and prints the answers.
// Usage: node tls_relay.js CHROMIUM ADDRESS

import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

const [executablePath, address] = process.argv.slice(2);
const args = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath, args });
try {
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  const socket = await page.evaluateHandle(async (url) => {
    const opening = new WebSocket(url);
    await new Promise((onopen, onerror) => Object.assign(opening, { onopen, onerror }));
    return opening;
  }, `wss://${address}/`);

  for await (const line of createInterface({ input: process.stdin })) {
    const answer = await socket.evaluate((open, text) => {
      open.send(text);
      return new Promise((resolve, onclose) => {
        Object.assign(open, { onmessage: (/** @type {{ data: string }} */ { data }) => resolve(data), onclose });
      });
    }, line);
    console.log(answer);
  }
} finally {
  await browser.close();
}
