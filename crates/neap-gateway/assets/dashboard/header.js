// The node's name and state.

import { setAlert } from "./alerts.js";
import { byId, setText } from "./dom.js";
import { duration } from "./format.js";

const NO_REDIS = {
  cause: "This node cannot reach Redis.",
  effect: "Its clients stay connected, but logins, subscriptions, publications and look-ups fail.",
};
const NO_ANSWER = { cause: "This node does not answer.", effect: "The page keeps trying." };
const DRAIN_FAILED = { cause: "The drain failed.", effect: "The process has exited with the code 1." };

/** @param {import("./api.js").Status} status */
export function showHeader({ node, state, version, uptime, engine }) {
  const lacksRedis = engine.reachable === false && state !== "stopping";
  showState(lacksRedis && state === "serving" ? "no Redis" : state);
  setAlert("redis", lacksRedis ? NO_REDIS : undefined);
  setAlert("node", undefined);
  document.title = `${node} · neap dashboard`;
  setText("node", node);
  setText("about", `version ${version} · ${engine.kind} engine · up ${duration(uptime)}`);
}

/** @param {import("./api.js").Outcome} [outcome] Given if the process has exited after a drain. */
export function showUnreachable(outcome) {
  showState(outcome ? "stopped" : "unreachable");
  setAlert("node", outcome ? (outcome.is_clean ? undefined : DRAIN_FAILED) : NO_ANSWER);
}

/** @param {string} state */
function showState(state) {
  setText("state", state);
  byId("state", HTMLElement).dataset.state = state;
  byId("board", HTMLElement).classList.toggle("stale", state === "unreachable" || state === "stopped");
}
