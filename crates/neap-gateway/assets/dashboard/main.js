// The dashboard: it asks for the key, and then keeps its parts up to date.

import * as api from "./api.js";
import { byId, onSubmit, setText } from "./dom.js";
import { observeDrain } from "./drain.js";
import { duration, problem } from "./format.js";
import { refreshCharts } from "./metrics.js";
import { refreshNodes } from "./nodes.js";
import "./tools.js";

const STATUS_PERIOD_MS = 500;
const DRAIN_PERIOD_MS = 100;
const CHARTS_PERIOD_MS = 1000;
const NODES_PERIOD_MS = 5000;

const board = byId("board", HTMLElement);
const keyInput = byId("key", HTMLInputElement);

let isDraining = false;

/** @param {api.Status | undefined} status Nothing if the node does not answer. */
function showStatus(status) {
  const state = status?.state ?? "unreachable";
  setText("state", state);
  byId("state", HTMLElement).dataset.state = state;
  board.classList.toggle("stale", !status);
  isDraining = Boolean(status?.drain);
  observeDrain(status);
  if (!status) return;

  const { node, version, uptime, engine } = status;
  const outage = engine.reachable === false ? " (unreachable)" : "";
  document.title = `${node} · neap dashboard`;
  setText("node", node);
  setText("about", `version ${version} · ${engine.kind} engine${outage} · up ${duration(uptime)}`);
}

async function refreshStatus() {
  try {
    showStatus(await api.status());
  } catch (error) {
    if (error instanceof api.WrongKey) signOut();
    else showStatus(undefined);
  }
}

/**
 * Never has two requests under way.
 * @param {() => Promise<void>} refresh
 * @param {() => number} pause In milliseconds.
 */
async function repeat(refresh, pause) {
  for (;;) {
    await refresh();
    await new Promise((resolve) => setTimeout(resolve, pause()));
  }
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

async function signIn() {
  try {
    showStatus(await api.status());
  } catch (error) {
    return askForKey(`${problem(error)}.`);
  }
  // The form may have been sent twice.
  if (!board.hidden) return;
  keyInput.value = "";
  byId("gate", HTMLElement).hidden = true;
  board.hidden = false;
  byId("title", HTMLElement).focus();
  repeat(refreshStatus, () => (isDraining ? DRAIN_PERIOD_MS : STATUS_PERIOD_MS));
  repeat(refreshCharts, () => CHARTS_PERIOD_MS);
  repeat(refreshNodes, () => NODES_PERIOD_MS);
}

onSubmit("sign-in", () => {
  api.key.set(keyInput.value);
  signIn();
});
byId("sign-out", HTMLButtonElement).addEventListener("click", signOut);

if (api.key.get() === null) askForKey("");
else signIn();
