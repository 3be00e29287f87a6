// The restart drill's SDK clients. They keep the SDK's default timing, and print each event as a
// line of JSON for the drill to judge.
//
// usage: node clients.js URL PLANS

import { Centrifuge } from "centrifuge";
import { Centrifuge as ProtobufCentrifuge } from "centrifuge/build/protobuf";
import WebSocket from "ws";

/** @typedef {{ token: string, channel: string, protobuf: boolean }} Plan */

/**
 * @param {string} url
 * @param {Plan} plan
 * @param {number} client Its place among the plans.
 */
function start(url, { token, channel, protobuf }, client) {
  const report = (/** @type {string} */ event, /** @type {object} */ details = {}) => {
    process.stdout.write(`${JSON.stringify({ event, client, ...details })}\n`);
  };
  const Build = /** @type {typeof Centrifuge} */ (
    protobuf ? /** @type {unknown} */ (ProtobufCentrifuge) : Centrifuge
  );
  const sdk = new Build(url, { token, websocket: WebSocket });
  sdk.on("disconnected", () => report("unsubscribed"));
  sdk
    .newSubscription(channel)
    .on("subscribing", () => report("subscribing"))
    .on("subscribed", ({ recovered }) => report("subscribed", { recovered }))
    .on("unsubscribed", () => report("unsubscribed"))
    .on("publication", ({ data }) => {
      const { number } = protobuf ? JSON.parse(Buffer.from(data).toString()) : data;
      report("publication", { number });
    })
    .subscribe();
  sdk.connect();
}

const [url, plans] = process.argv.slice(2);
/** @type {Plan[]} */ (JSON.parse(plans)).forEach((plan, client) => start(url, plan, client));
