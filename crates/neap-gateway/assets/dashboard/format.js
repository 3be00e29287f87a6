// Numbers, times, names and errors as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function compact(value) {
  return COMPACT.format(value);
}

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const rounded = Number(Math.round(value).toPrecision(3));
  const power = Math.min(Math.floor(Math.log10(rounded || 1) / 3), units.length - 1);
  return `${compact(rounded / 1000 ** power)} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.floor(seconds);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(whole / unit));
  const rest = (/** @type {number} */ n, /** @type {string} */ unit) => (n ? ` ${n} ${unit}` : "");
  if (days > 0) return `${days} d${rest(hours % 24, "h")}`;
  if (hours > 0) return `${hours} h${rest(minutes % 60, "min")}`;
  if (minutes > 0) return `${minutes} min${rest(whole % 60, "s")}`;
  return `${Number(seconds.toFixed(1))} s`;
}

/** @param {number} [time] In milliseconds since 1970. By default, it is now. */
export function clock(time = Date.now()) {
  return new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
}

/** @param {string} name */
export function quoted(name) {
  return `“${name}”`;
}

/** @param {unknown} error */
export function problem(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}
