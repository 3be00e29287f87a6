import { Centrifuge } from "centrifuge";
import { EventSource } from "eventsource";
import WebSocket from "ws";

import { behindEachBalancer, chat } from "../harness/balanced.js";

behindEachBalancer("the SDK in Node", async (t) => {
  const clients = [];
  t.after(() => clients.forEach((client) => client.disconnect()));
  const newClient = (endpoints, options) => {
    clients.push(new Centrifuge(endpoints, { ...options, websocket: WebSocket, eventsource: EventSource }));
    return clients.at(-1);
  };
  return { origins: [], play: (plan) => chat(plan, newClient) };
});
