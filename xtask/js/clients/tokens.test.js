import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";

import { Backend } from "../harness/backend.js";
import { Gateway } from "../harness/gateway.js";
import { Inbox } from "../harness/inbox.js";
import { inBothEncodings, received } from "../harness/sdk.js";
import { SECRET, inSeconds, sign } from "../harness/tokens.js";

const KEYS = {
  RS256: generateKeyPairSync("rsa", { modulusLength: 2048 }),
  ES256: generateKeyPairSync("ec", { namedCurve: "P-256" }),
  EdDSA: generateKeyPairSync("ed25519"),
};

/** A `getToken` whose tokens soon expire, and a record of its calls. */
function shortLived(claims) {
  const asked = new Inbox("a call of getToken");
  const getToken = () => {
    asked.push();
    return sign({ ...claims, exp: inSeconds(3) });
  };
  return { asked, getToken };
}

inBothEncodings("tokens", {
  async "a subscription token is refreshed without a new subscribe"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const { asked, getToken } = shortLived({ sub: "ann", channel: "$room" });
    const room = await ann.subscribe("$room", { getToken });

    // Only the answer to one refresh can bring about the next.
    asked.take();
    await asked.several(2);
    await gateway.publish("$room", "still here");
    assert.deepEqual(await received(room), ["still here"]);
    assert.deepEqual(room.events.subscribing.take(), []);
  },

  async "a connection token is refreshed without a new connection"(t, sdk) {
    const gateway = await Gateway.start(t);
    const { asked, getToken } = shortLived({ sub: "ann" });
    const ann = await sdk.connect(gateway, { getToken });

    asked.take();
    await asked.several(2);
    await gateway.publish("#ann", "still here");
    assert.deepEqual(await received(ann), ["still here"]);
    ann.assertUndisturbed();
  },

  async "a refresh as another user ends the connection"(t, sdk) {
    const gateway = await Gateway.start(t);
    const token = await sign({ sub: "ann", exp: inSeconds(3) });
    const ann = await sdk.connect(gateway, { token, getToken: () => sign({ sub: "bob" }) });

    assert.equal((await ann.events.disconnected.next()).code, 3500);
  },

  async "an expired token makes the SDK fetch another"(t, sdk) {
    const gateway = await Gateway.start(t);
    const stale = async (claims) => ({
      token: await sign({ ...claims, exp: inSeconds(-3600) }),
      getToken: () => sign(claims),
    });

    const ann = await sdk.connect(gateway, await stale({ sub: "ann" }));
    assert.equal((await ann.events.error.next()).error.code, 109);
    const room = await ann.subscribe("$room", await stale({ sub: "ann", channel: "$room" }));
    assert.equal((await room.events.error.next()).error.code, 109);
  },

  async "a token that is not for this gateway, or none, is refused for good"(t, sdk) {
    const gateway = await Gateway.start(t, { auth: { hmac_secret: SECRET, audience: "chat" } });
    const claims = { sub: "ann", aud: "chat" };
    const [, payload] = (await sign(claims)).split(".");
    await sdk.connect(gateway, { token: await sign(claims) });

    for (const [token, code] of [
      [await sign(claims, Buffer.from("another secret")), 3500],
      [await sign({ ...claims, aud: "shop" }), 3500],
      [await sign({ ...claims, channel: "room" }), 3500],
      [`${Buffer.from('{"alg":"none"}').toString("base64url")}.${payload}.`, 3500],
      ["", 3501],
    ]) {
      assert.equal((await sdk.dial(gateway, { token }).events.disconnected.next()).code, code, token);
    }
  },

  async "the token command's output logs in"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.connect(gateway, { token: await gateway.run("token", "--user", "ann") });

    assert.equal((await ann.events.subscribed.next()).channel, "#ann");
  },

  async "RSA and EC tokens are checked with a public key"(t, sdk) {
    for (const alg of ["RS256", "ES256"]) {
      const pem = KEYS[alg].publicKey.export({ type: "spki", format: "pem" });
      const gateway = await Gateway.start(t, { auth: { public_key: "pem" } }, { pem });
      await sdk.connect(gateway, { token: await sign({ sub: "ann" }, KEYS[alg].privateKey, { alg }) });

      const misfit = sdk.dial(gateway, { token: await sign({ sub: "ann" }, Buffer.from(pem)) });
      assert.equal((await misfit.events.disconnected.next()).code, 3500);
    }
  },

  async "a key set is waited for, and kept through an outage"(t, sdk) {
    const keys = Object.entries(KEYS).map(([kid, { publicKey }]) => {
      return { kid, ...publicKey.export({ format: "jwk" }) };
    });
    const tokenOf = (alg) => sign({ sub: "ann" }, KEYS[alg].privateKey, { alg, kid: alg });
    const issuer = await Backend.start(t, { jwks: () => ({ keys }) });
    issuer.stop();
    const gateway = await Gateway.start(t, { auth: { jwks_url: issuer.url("jwks") } });

    const early = sdk.dial(gateway, { token: await tokenOf("RS256") });
    assert.equal((await early.events.error.next()).error.temporary, true);
    await issuer.start();
    await early.events.connected.next();

    issuer.stop();
    for (const alg in KEYS) await sdk.connect(gateway, { token: await tokenOf(alg) });
  },

  async "a private channel needs a token for that user and channel"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const claims = { sub: "ann", channel: "$room", info: "host", data: "welcome" };
    assert.equal(await ann.refusal("$room"), 103);
    assert.equal(await ann.refusal("$room", { token: await sign(claims, Buffer.from("wrong")) }), 103);

    const token = await sign(claims);
    const room = await ann.subscribe("$room", { token });
    await room.sdk.publish(sdk.encode("hello"));
    assert.equal(room.result.data, "welcome");
    assert.equal((await room.events.publication.next()).info.chanInfo, "host");

    const bob = await sdk.login(gateway, "bob");
    bob.request("$room", { token });
    ann.request("$other", { token });
    for (const { events } of [ann, bob]) assert.equal((await events.disconnected.next()).code, 3500);
  },

  async "SIGHUP rotates the secret, and closes nothing"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const newer = "the next secret";
    const [old, fresh] = [await sign({ sub: "bob" }), await sign({ sub: "bob" }, Buffer.from(newer))];

    await gateway.reload({ auth: { hmac_secret: newer, hmac_previous_secret: SECRET } });
    for (const token of [old, fresh]) await sdk.connect(gateway, { token });
    await gateway.reload({ auth: { hmac_secret: newer } });
    assert.equal((await sdk.dial(gateway, { token: old }).events.disconnected.next()).code, 3500);

    await ann.subscribe("room");
    ann.assertUndisturbed();
  },

  async "a numeric user from an issuer whose clock is ahead logs in"(t, sdk) {
    const claims = { iat: inSeconds(20), nbf: inSeconds(20) };
    const user = await sdk.login(await Gateway.start(t), 42, claims);

    assert.equal((await user.events.subscribed.next()).channel, "#42");
  },
});
