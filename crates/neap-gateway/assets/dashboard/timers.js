// Waiting, and doing something again and again.

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Never has two calls under way.
 * @param {() => Promise<void>} refresh
 * @param {number} pause In milliseconds.
 */
export async function repeat(refresh, pause) {
  for (;;) {
    await refresh();
    await sleep(pause);
  }
}
