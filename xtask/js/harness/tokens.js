// Tokens, as an application's backend would issue them.

import { SignJWT } from "jose";

export const SECRET = "the secret that signs the tests' tokens";

/**
 * @param {import("jose").JWTPayload} claims
 * @param {import("jose").KeyObject | Uint8Array} [key]
 * @param {import("jose").JWTHeaderParameters} [header]
 */
export function sign(claims, key = Buffer.from(SECRET), header = { alg: "HS256" }) {
  return new SignJWT(claims).setProtectedHeader(header).sign(key);
}

/**
 * A Unix time that is at least `seconds` from now.
 * @param {number} seconds
 */
export function inSeconds(seconds) {
  return Math.ceil(Date.now() / 1000) + seconds;
}
