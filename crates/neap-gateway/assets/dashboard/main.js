// The dashboard: it asks for the key, and then keeps its parts up to date.

import * as api from "./api.js";
import { refreshBusiest } from "./busiest.js";
import { byId, onSubmit, setText } from "./dom.js";
import { clearPreviousDrain, showDrain, showDrainEnd } from "./drain.js";
import { offerDrain } from "./drain_form.js";
import { followNode } from "./follow.js";
import { problem } from "./format.js";
import { showHeader, showUnreachable } from "./header.js";
import { refreshCharts } from "./metrics.js";
import { refreshNodes } from "./nodes.js";
import { showQueues } from "./queues.js";
import { repeat } from "./timers.js";
import { showFailedUpgrade, showUpgrade } from "./upgrade.js";
import "./channels.js";
import "./publish.js";
import "./trace.js";
import "./users.js";

const CHARTS_PERIOD_MS = 1000;
const CLUSTER_PERIOD_MS = 5000;

const keyInput = byId("key", HTMLInputElement);

/** @type {import("./follow.js").Observer} */
const OBSERVER = {
  status(status) {
    for (const show of [showHeader, showDrain, offerDrain, showFailedUpgrade, showQueues]) show(status);
  },
  ended: showDrainEnd,
  unreachable(outcome) {
    showUnreachable(outcome);
    offerDrain(undefined);
  },
  handedOver(status, rest) {
    clearPreviousDrain();
    showUpgrade(status, rest);
  },
};

function openBoard() {
  keyInput.value = "";
  byId("gate", HTMLElement).hidden = true;
  byId("board", HTMLElement).hidden = false;
  byId("title", HTMLElement).focus();
  followNode(OBSERVER).then(signOut);
  repeat(refreshCharts, CHARTS_PERIOD_MS);
  repeat(refreshNodes, CLUSTER_PERIOD_MS);
  repeat(refreshBusiest, CLUSTER_PERIOD_MS);
}

/** A new page keeps nothing of what the key gave access to. */
function signOut() {
  api.key.forget();
  location.reload();
}

/** @param {string} reason */
function askForKey(reason) {
  api.key.forget();
  byId("gate", HTMLElement).hidden = false;
  setText("sign-in-problem", reason);
  keyInput.focus();
  keyInput.select();
}

onSubmit("sign-in", () => {
  api.key.set(keyInput.value);
  return api.status().then(openBoard, (error) => askForKey(`${problem(error)}.`));
});
byId("sign-out", HTMLButtonElement).addEventListener("click", signOut);

// After a reload, the key is kept until the node refuses it.
if (api.key.get() === null) askForKey("");
else openBoard();
