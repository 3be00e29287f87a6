// The SDK clients of the restart and upgrade drills. They keep the SDK's default timing for
// reconnects, and print each event as a line of JSON for the drill to judge.
//
// usage: node clients.js ADDRESS PLANS

import { setTimeout as sleep } from "node:timers/promises";

import { Centrifuge } from "centrifuge";
import { Centrifuge as ProtobufCentrifuge } from "centrifuge/build/protobuf";
import { EventSource } from "eventsource";
import WebSocket from "ws";

/**
 * @typedef {{ transport: "websocket" | "http_stream" | "sse", protobuf: boolean, compressed: boolean }} Wire
 * @typedef {(event: string, details?: object) => void} Report
 *
 * @typedef {object} Plan
 * @property {string} token
 * @property {string} channel
 * @property {Wire} wire
 * @property {boolean} deltas
 * @property {import("centrifuge").FilterNode | null} filter
 * @property {boolean} keepsCalling
 */

/** It is shorter than an upgrade's pause, so that some commands fall into each. */
const CALL_PAUSE_MS = 100;
/** `ws` inflates on other threads, and so falls seconds behind on a busy machine. A late answer is not a lost one. */
const CALL_TIMEOUT_MS = 20_000;

/**
 * Makes a client that has only the planned transport, and reports what each connection really uses.
 * @param {string} address
 * @param {Plan} plan
 * @param {Report} report
 */
function makeClient(address, { token, keepsCalling, wire: { transport, protobuf, compressed } }, report) {
  let extensions = "";
  class Socket extends WebSocket {
    /**
     * @param {string} url
     * @param {string} [protocol]
     */
    constructor(url, protocol) {
      super(url, protocol, { perMessageDeflate: compressed });
      this.once("open", () => (extensions = this.extensions));
    }
  }
  const Build = /** @type {typeof Centrifuge} */ (
    protobuf ? /** @type {unknown} */ (ProtobufCentrifuge) : Centrifuge
  );
  const endpoint = `${transport === "websocket" ? "ws" : "http"}://${address}/connection/${transport}`;
  const emulationEndpoint = `http://${address}/emulation`;
  const options = { token, emulationEndpoint, websocket: Socket, eventsource: EventSource };
  return new Build([{ transport, endpoint }], keepsCalling ? { ...options, timeout: CALL_TIMEOUT_MS } : options)
    .on("connected", ({ transport }) => {
      report("connected", { wire: { transport, protobuf, compressed: extensions.includes("permessage-deflate") } });
    })
    .on("connecting", ({ code, reason }) => {
      // The code 0 is that of the first attempt.
      if (code !== 0) report("incident", { cause: `${code} ${reason}` });
    })
    .on("error", ({ type, error }) => report("incident", { cause: `${type}: ${error.message}` }))
    .on("disconnected", ({ code, reason }) => {
      report("incident", { cause: `${code} ${reason}` });
      report("unsubscribed");
    });
}

/**
 * Sends one command after another. Without WebSocket, each is a post.
 * @param {import("centrifuge").Subscription} subscription
 * @param {() => number} highest The number of its newest publication.
 * @param {Report} report
 */
async function keepCalling(subscription, highest, report) {
  for (;;) {
    const after = highest();
    try {
      await subscription.presenceStats();
      report("answered", { after });
    } catch (error) {
      report("incident", { cause: `a call: ${JSON.stringify(error)}` });
      report("unanswered");
    }
    await sleep(CALL_PAUSE_MS);
  }
}

/**
 * @param {string} address
 * @param {Plan} plan
 * @param {number} client Its place among the plans.
 */
function start(address, plan, client) {
  /** @type {Report} */
  const report = (event, details = {}) => {
    process.stdout.write(`${JSON.stringify({ event, client, ...details })}\n`);
  };
  const sdk = makeClient(address, plan, report);
  const subscription = sdk.newSubscription(plan.channel, plan.deltas ? { delta: "fossil" } : { tagsFilter: plan.filter });
  let [highest, deltas] = [0, 0];
  subscription
    .on("subscribing", () => report("subscribing"))
    .on("subscribed", ({ recovered }) => report("subscribed", { recovered }))
    .on("unsubscribed", () => report("unsubscribed"))
    .on("error", ({ type, error }) => report("incident", { cause: `${type}: ${error.message}` }))
    .on("publication", (publication) => {
      const data = plan.wire.protobuf ? JSON.parse(Buffer.from(publication.data).toString()) : publication.data;
      const before = deltas;
      [highest, deltas] = [data.number, subscription.deltaStats().numDeltaPayloads];
      report("publication", { data, delta: deltas > before });
    });
  if (plan.keepsCalling) subscription.once("subscribed", () => keepCalling(subscription, () => highest, report));
  subscription.subscribe();
  sdk.connect();
}

const [address, plans] = process.argv.slice(2);
/** @type {Plan[]} */ (JSON.parse(plans)).forEach((plan, client) => start(address, plan, client));
