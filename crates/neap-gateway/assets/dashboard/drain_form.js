// The question before a drain starts.

import * as api from "./api.js";
import { byId, onSubmit, setText } from "./dom.js";
import { counted, problem } from "./format.js";

const BAD_DEADLINE = "The deadline must be a number above zero with a unit, such as 30s, 10m or 1h.";
const NOT_STARTED = "Another drain had already begun. It keeps its own deadline and pace, so yours were not used.";

const askButton = byId("ask-drain", HTMLButtonElement);
const dialog = byId("confirm-drain", HTMLDialogElement);

/**
 * The latest status, while a drain can be started.
 * @type {api.Status | undefined}
 */
let drainable;
/** The process that answered last. A notice is about that one's drain. */
let instance = 0;

/** @param {api.Status | undefined} status Nothing if the node does not answer. */
export function offerDrain(status) {
  drainable = status?.drain ? undefined : status;
  // A button that was disabled outright would lose the keyboard's focus.
  askButton.setAttribute("aria-disabled", String(!drainable));
  // The question was about a process that has gone.
  if (!status) dialog.close();
  if (status && status.instance !== instance) setText("drain-notice", "");
  instance = status?.instance ?? instance;
}

async function start() {
  const deadline = byId("deadline", HTMLInputElement).value.trim() || undefined;
  const rate = byId("rate", HTMLInputElement).valueAsNumber;
  try {
    const { started } = await api.startDrain({ deadline, rate: Number.isNaN(rate) ? undefined : rate });
    setText("drain-notice", started ? "" : NOT_STARTED);
    dialog.close();
  } catch (error) {
    // The browser has checked the rate, so only the deadline can be wrong.
    setText("drain-problem", error instanceof api.BadRequest ? BAD_DEADLINE : problem(error));
  }
}

askButton.addEventListener("click", () => {
  if (!drainable) return;
  setText("drain-question", `Drain ${drainable.node} and its ${counted(drainable.connections, "connection")}?`);
  setText("drain-problem", "");
  dialog.showModal();
});
byId("cancel-drain", HTMLButtonElement).addEventListener("click", () => dialog.close());
onSubmit("drain-form", start);
