// How an upgrade in place went, and what the old process still drains.

import { byId, setText } from "./dom.js";
import { clock, count, counted, quoted } from "./format.js";

/** @typedef {import("./api.js").Status} Status */

const panel = byId("upgrade", HTMLElement);

/** The process that handed over last. An earlier one may still be draining too. */
let oldInstance = 0;

/** @param {Status} status */
export function showFailedUpgrade({ failed_upgrade: failure }) {
  const text = failure && `An upgrade failed at ${clock(failure.at)}, and this process went on serving.`;
  setText("upgrade-failure", failure ? `${text} What went wrong: ${failure.reason}` : "");
  panel.hidden = panel.querySelector("p:not(:empty)") === null;
}

/**
 * @param {Status} first The old process's first status after its hand-over.
 * @param {AsyncIterable<Status>} rest
 */
export async function showUpgrade(first, rest) {
  oldInstance = first.instance;
  const moved = `${counted(first.handed_over ?? 0, "connection")} moved to the new process`;
  setText("upgrade-summary", `Upgraded from version ${first.version} at ${clock()}: ${moved}.`);
  panel.hidden = false;

  const show = (/** @type {string} */ text) => {
    if (first.instance === oldInstance) setText("old-process", text);
  };
  let last = first;
  show(describeOldProcess(last));
  try {
    for await (last of rest) show(describeOldProcess(last));
  } catch {
    // The last status tells whether the stream broke off too early.
  }
  if (last.state !== "stopping") {
    show(`At ${clock()} the old process stopped answering, with ${counted(last.connections, "connection")} left.`);
  }
}

/** @param {Status} status */
function describeOldProcess({ state, connections, drain }) {
  if (!drain || state !== "stopping") {
    const phase = drain ? `, in the phase ${quoted(drain.phase)}` : "";
    return `The old process is still draining ${counted(connections, "connection")} that could not move${phase}.`;
  }
  if (drain.connections === 0) return "The old process had nothing left to drain.";
  const drained = `${counted(drain.connections, "connection")} that could not move`;
  return `The old process has drained ${drained}, and had to cut off ${count(drain.forced)}.`;
}
