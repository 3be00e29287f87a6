// A drain's phases as they pass, and the question before one starts.

import * as api from "./api.js";
import { byId, element, facts, onSubmit, setText } from "./dom.js";
import { bytes, count, counted, duration, problem } from "./format.js";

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

const askButton = byId("ask-drain", HTMLButtonElement);
const dialog = byId("confirm-drain", HTMLDialogElement);

/**
 * The latest status, while the node answers.
 * @type {api.Status | undefined}
 */
let latest;
/**
 * An outcome stays when a new process answers.
 * @type {"nothing" | "progress" | "outcome"}
 */
let panel = "nothing";
/** The drain has finished, but a poll from before its end may still come in. */
let hasFinished = false;
/** @type {Promise<void> | undefined} */
let watching;

/**
 * Takes what a poll has found.
 * @param {api.Status | undefined} status Nothing if the node does not answer.
 */
export function observeDrain(status) {
  if (!status?.drain) {
    hasFinished = false;
    if (panel === "progress" && latest?.drain) showLoss(latest.drain, latest.connections);
    if (panel === "nothing") setText("drain-summary", status ? "None is running." : "");
  } else if (status.state === "stopping") {
    showEnd(status.drain);
  } else if (!hasFinished) {
    showProgress(status.drain, status.connections);
    watchForEnd();
  }
  latest = status;
  // A button that was disabled outright would lose the keyboard's focus.
  askButton.setAttribute("aria-disabled", String(!canDrain()));
}

/** It holds one of the browser's few connections, so it runs only for a drain. */
function watchForEnd() {
  const stop = () => void (watching = undefined);
  watching ??= api.watchDrain().then(({ end }) => {
    end.then((drain) => drain && showEnd(drain)).finally(stop);
  }, stop);
  return watching;
}

function canDrain() {
  return latest !== undefined && latest.drain === null;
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

/** @param {api.Drain} drain */
function phasesPassed(drain) {
  const index = PHASES.findIndex(({ name }) => name === drain.phase);
  return index < 0 ? PHASES.length : index;
}

/**
 * @param {api.Drain} drain
 * @param {number} open
 */
function showProgress(drain, open) {
  panel = "progress";
  setText("drain-summary", `Draining, in the phase “${drain.phase}”.`);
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
  byId("drain-counts", HTMLElement).replaceChildren(...counts);
  byId("drain-progress", HTMLElement).hidden = false;
}

/** @param {api.Drain} drain */
function showEnd(drain) {
  showProgress(drain, 0);
  [panel, hasFinished] = ["outcome", true];
  dialog.close();
  markPhases(PHASES.length, false);
  const time = new Date().toLocaleTimeString();
  setText("drain-summary", `The drain finished at ${time}, after ${duration(drain.elapsed)}.`);
}

/**
 * @param {api.Drain} drain The last that the process gave.
 * @param {number} open
 */
function showLoss(drain, open) {
  panel = "outcome";
  markPhases(phasesPassed(drain), false);
  const where = `in the phase “${drain.phase}” with ${counted(open, "connection")}`;
  const time = new Date().toLocaleTimeString();
  setText("drain-summary", `At ${time} the process stopped answering, last seen ${where}.`);
}

async function start() {
  const deadline = byId("deadline", HTMLInputElement).value.trim() || undefined;
  const rate = byId("rate", HTMLInputElement).valueAsNumber;
  // First, because a drain of few clients is over at once.
  await watchForEnd();
  // It may have been cancelled meanwhile.
  if (!dialog.open) return;
  try {
    await api.startDrain({ deadline, rate: Number.isNaN(rate) ? undefined : rate });
    dialog.close();
  } catch (error) {
    setText("drain-problem", problem(error));
  }
}

byId("phases", HTMLElement).append(...PHASES.map(({ item }) => item));
askButton.addEventListener("click", () => {
  if (!latest || !canDrain()) return;
  setText("drain-question", `Drain ${latest.node} and its ${counted(latest.connections, "connection")}?`);
  setText("drain-problem", "");
  dialog.showModal();
});
byId("cancel-drain", HTMLButtonElement).addEventListener("click", () => dialog.close());
onSubmit("drain-form", start);
