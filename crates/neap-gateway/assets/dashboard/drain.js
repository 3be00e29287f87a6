// A drain's phases as they pass, and how it ended.

import { byId, element, facts, setChildren, setText } from "./dom.js";
import { bytes, clock, count, counted, duration, quoted } from "./format.js";

/**
 * @typedef {import("./api.js").Drain} Drain
 * @typedef {import("./api.js").Outcome} Outcome
 * @typedef {import("./api.js").Status} Status
 * @typedef {{ text: string, className: "muted" | "success" | "problem" }} Summary
 */

/** Each by its name in the status, with what happens in it. */
const PHASES = Object.entries({
  announce: "readiness fails",
  unbind: "listeners close",
  notify: "clients are told to move",
  force: "stragglers are cut off",
  settle: "last work ends",
  "stop loops": "threads end",
  "stop dependencies": "the engine stops",
}).map(([name, meaning]) => {
  return { name, item: element("li", "", element("b", "", name), element("small", "", meaning)) };
});

/**
 * How the process that answered last has ended.
 * @type {{ instance: number, summary: Summary } | undefined}
 */
let ended;

/** @param {Status} status */
export function showDrain({ instance, drain, connections }) {
  // The same process answers again if only the connection to it was lost.
  if (ended && ended.instance !== instance) {
    const { text, className } = ended.summary;
    showSummary("previous-drain", { text: `Previous process: ${text}`, className });
  }
  ended = undefined;

  const text = drain ? `Draining, in the phase ${quoted(drain.phase)}.` : "None is running.";
  showSummary("drain-summary", { text, className: "muted" });
  if (drain) return showProgress(drain, connections);
  markPhases(0, false);
  byId("drain-progress", HTMLElement).hidden = true;
}

/**
 * @param {Status} last The last status that the process gave.
 * @param {Outcome | undefined} outcome Nothing if the process did not tell it.
 */
export function showDrainEnd(last, outcome) {
  ended = { instance: last.instance, summary: outcome ? describeOutcome(outcome) : describeLoss(last) };
  showSummary("drain-summary", ended.summary);
  const seen = last.drain ? phasesPassed(last.drain) : 0;
  markPhases(outcome?.is_clean ? PHASES.length : seen, false);
}

/** After an upgrade, it would no longer be about the previous process. */
export function clearPreviousDrain() {
  setText("previous-drain", "");
}

/**
 * @param {Outcome} outcome
 * @returns {Summary}
 */
function describeOutcome({ is_clean, failures }) {
  if (is_clean) return { text: `The drain finished at ${clock()}.`, className: "success" };
  return { text: `The drain failed at ${clock()}. What went wrong: ${failures.join("; ")}.`, className: "problem" };
}

/**
 * @param {Status} last
 * @returns {Summary}
 */
function describeLoss({ drain, state, connections }) {
  const stopped = `At ${clock()} the process stopped answering`;
  if (!drain) return { text: `${stopped}. No drain was seen.`, className: "problem" };
  const text =
    state === "stopping"
      ? `${stopped}. Its clients had gone, but it did not say how the drain ended. See its log.`
      : `${stopped}, last seen in the phase ${quoted(drain.phase)} with ${counted(connections, "connection")}.`;
  return { text, className: "problem" };
}

/**
 * @param {string} id
 * @param {Summary} summary
 */
function showSummary(id, { text, className }) {
  setText(id, text);
  byId(id, HTMLElement).className = className;
}

/**
 * @param {number} passed How many phases are over.
 * @param {boolean} isRunning Whether the next one is.
 */
function markPhases(passed, isRunning) {
  PHASES.forEach(({ item }, index) => {
    item.classList.toggle("passed", index < passed);
    item.ariaCurrent = isRunning && index === passed ? "step" : null;
  });
}

/** @param {Drain} drain */
function phasesPassed(drain) {
  const index = PHASES.findIndex(({ name }) => name === drain.phase);
  return index < 0 ? PHASES.length : index;
}

/**
 * @param {Drain} drain
 * @param {number} open
 */
function showProgress(drain, open) {
  markPhases(phasesPassed(drain), true);

  // The drain counts its connections only when the listeners have closed.
  const total = drain.connections || open;
  const gone = drain.left + drain.forced;
  Object.assign(byId("drain-bar", HTMLProgressElement), { max: total || 1, value: total ? gone : 1 });
  const counts = facts({
    Gone: `${count(gone)} of ${count(total)}`,
    Notified: count(drain.notified),
    Left: count(drain.left),
    Forced: count(drain.forced),
    Unsent: bytes(drain.unsent_bytes),
    Pace: drain.planned_rate ? `${count(drain.planned_rate)}/s` : drain.connections ? "unpaced" : "–",
    Time: `${duration(drain.elapsed)} of ${duration(drain.deadline)}`,
  });
  setChildren("drain-counts", ...counts);
  byId("drain-progress", HTMLElement).hidden = false;
}

byId("phases", HTMLElement).append(...PHASES.map(({ item }) => item));
