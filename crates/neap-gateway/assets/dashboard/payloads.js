// Payloads as they were spelled. `JSON.parse` would round numbers, reorder keys and drop white space.

/** A string, or a character that gives JSON its structure. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]/g;

/** A publication's fields lie within the answer, its `result`, `publications` and the publication. */
const FIELD_DEPTH = 4;

/**
 * Parses an answer of `history`. Each publication's `data` becomes the text that it had in the answer.
 * @param {string} json
 */
export function parseHistory(json) {
  let [rewritten, copied, depth, previous, isInData] = ["", 0, 0, "", false];
  for (const { 0: token, index = 0 } of json.matchAll(TOKEN)) {
    if (depth === FIELD_DEPTH && token === ":" && previous === '"data"') {
      rewritten += json.slice(copied, index + 1);
      [copied, isInData] = [index + 1, true];
    } else if (depth === FIELD_DEPTH && isInData && (token === "," || token === "}")) {
      rewritten += JSON.stringify(json.slice(copied, index));
      [copied, isInData] = [index, false];
    }
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    previous = token;
  }
  return JSON.parse(rewritten + json.slice(copied));
}

/** @param {{ data?: string, b64data?: string }} publication From `parseHistory`. */
export function spelling({ data = "", b64data }) {
  if (b64data === undefined) return data;
  if (data === "null") return `Base64: ${b64data}`;
  // It is JSON with white space around it, which only the base64 has kept.
  return new TextDecoder().decode(Uint8Array.from(atob(b64data), (byte) => byte.charCodeAt(0)));
}
