// Follows the node from one process to the next, through drains, crashes and upgrades.

import * as api from "./api.js";
import { sleep } from "./timers.js";

/**
 * @typedef {object} Observer
 * @property {(status: api.Status) => void} status The process at the node's address has given its status.
 * @property {(last: api.Status, outcome?: api.Outcome) => void} ended That process has gone, or cannot be reached.
 * @property {(outcome?: api.Outcome) => void} unreachable No process answers. `outcome` is the last one's.
 * @property {(status: api.Status, rest: AsyncIterable<api.Status>) => void} handedOver
 *   A new process has taken over. `rest` gives the old one's further statuses.
 */

/** The pause of an upgrade is shorter than this. */
const MAX_SILENCE_MS = 5000;
const RECONNECT_PAUSE_MS = 500;

/** A process waits only half a second for the page to ask for the outcome. */
const OUTCOME_PAUSE_MS = 20;
const OUTCOME_ATTEMPTS = 25;
/** How long the page waits for the outcome, beyond the drain's deadline. */
const OUTCOME_WAIT_MS = 3000;

/**
 * Returns only when the node refuses the key.
 * @param {Observer} observer
 */
export async function followNode(observer) {
  /** @type {api.Outcome | undefined} */
  let outcome;
  for (;;) {
    const statuses = api.watch(MAX_SILENCE_MS);
    /** @type {api.Status | undefined} */
    let last;
    try {
      // Leaving a `for await` loop would close the stream, which goes on after a hand-over.
      for (let next; !(next = await statuses.next()).done; ) {
        [last, outcome] = [next.value, undefined];
        if (last.handed_over !== undefined) break;
        observer.status(last);
      }
    } catch (error) {
      if (error instanceof api.WrongKey) return;
    }
    if (last?.handed_over !== undefined) {
      observer.handedOver(last, statuses);
      continue;
    }
    if (last) {
      outcome = await askForOutcome(last);
      observer.ended(last, outcome);
    }
    observer.unreachable(outcome);
    await sleep(RECONNECT_PAUSE_MS);
  }
}

/**
 * It also asks a process that was not seen draining, because a drain can pass between two statuses.
 * @param {api.Status} last
 */
async function askForOutcome({ instance, drain, state }) {
  // The request waits while the process writes its snapshot, which may last until the deadline.
  const stopping = drain && state === "stopping" ? Math.max(0, drain.deadline - drain.elapsed) * 1000 : 0;
  const signal = AbortSignal.timeout(Math.ceil(stopping) + OUTCOME_WAIT_MS);
  for (let attempt = 0; attempt < OUTCOME_ATTEMPTS && !signal.aborted; attempt++) {
    const outcome = await api.outcome(signal).catch(() => undefined);
    if (outcome?.instance === instance) return outcome;
    await sleep(OUTCOME_PAUSE_MS);
  }
  return undefined;
}
