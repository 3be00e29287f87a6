// Starts and stops a trace of a user or a channel, and says where it has gaps.

import * as api from "./api.js";
import { byId, onSubmit, setText } from "./dom.js";
import { counted, problem, quoted } from "./format.js";
import { describeSilence } from "./silent_nodes.js";
import { sleep } from "./timers.js";
import { spaceWarning } from "./tools.js";
import { MAX_LINES_PER_KIND, addLines, clearLines } from "./trace_lines.js";

const PERIOD_MS = 200;

const stopButton = byId("stop-trace", HTMLButtonElement);

/** Counts starts and stops, so that an earlier trace knows that it has ended. */
let generation = 0;

/**
 * @param {"user" | "channel"} by
 * @param {string} name
 */
async function run(by, name) {
  const own = ++generation;
  /** @type {api.TraceRequest} */
  const request = { [by]: name, payloads: byId("trace-payloads", HTMLInputElement).checked };
  const gaps = { dropped: 0, wasInterrupted: false, wasTrimmed: false };

  for (; own === generation; await sleep(PERIOD_MS)) {
    const answer = await api.trace(request).catch(problem);
    if (own !== generation) return;
    if (typeof answer === "string") {
      setText("trace-problem", `${answer}.`);
      if (request.id === undefined) return stop("The trace has not started.");
      // Once it has begun, it outlasts a restart of the node.
      gaps.wasInterrupted = true;
    } else {
      request.id = answer.id;
      gaps.dropped += answer.dropped;
      gaps.wasInterrupted ||= answer.interrupted || answer.missing_nodes.length > 0;
      if (addLines(answer.lines)) gaps.wasTrimmed = true;
      setText("trace-summary", `Tracing the ${by} ${quoted(name)} on every node. ${spaceWarning(name)}`);
      setText("trace-problem", answer.missing_nodes.length > 0 ? describeSilence(answer.missing_nodes) : "");
    }
    setText("trace-gaps", describeGaps(gaps));
  }
}

/** @param {{ dropped: number, wasInterrupted: boolean, wasTrimmed: boolean }} gaps */
function describeGaps({ dropped, wasInterrupted, wasTrimmed }) {
  const sentences = [
    dropped > 0 && `Lines came too fast, so the trace has lost ${counted(dropped, "line")}.`,
    wasInterrupted && "The trace was interrupted, so lines may be missing.",
    wasTrimmed && `The page keeps only the latest ${MAX_LINES_PER_KIND} lines of each kind.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {string} summary */
function stop(summary) {
  generation++;
  if (document.activeElement === stopButton) byId("start-trace", HTMLButtonElement).focus();
  stopButton.hidden = true;
  setText("trace-summary", summary);
}

onSubmit("trace", () => {
  clearLines();
  setText("trace-summary", "Starting…");
  for (const id of ["trace-problem", "trace-gaps"]) setText(id, "");
  stopButton.hidden = false;
  const by = byId("trace-by", HTMLSelectElement).value === "user" ? "user" : "channel";
  run(by, byId("trace-name", HTMLInputElement).value);
});
stopButton.addEventListener("click", () => stop("The trace has stopped."));
