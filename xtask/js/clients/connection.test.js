import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { Backend } from "../harness/backend.js";
import { Gateway } from "../harness/gateway.js";
import { inBothEncodings, received } from "../harness/sdk.js";
import { sign } from "../harness/tokens.js";

function selfSigned() {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const key = privateKey.export({ type: "pkcs8", format: "pem" });
  const home = mkdtempSync(join(tmpdir(), "neap-"));
  writeFileSync(join(home, "key.pem"), key);
  const words = "req -x509 -key key.pem -subj /CN=neap -addext subjectAltName=IP:127.0.0.1";
  const cert = execFileSync("openssl", words.split(" "), { cwd: home, encoding: "utf8" });
  rmSync(home, { recursive: true });
  return { cert, key };
}

inBothEncodings("connections", {
  async "on SIGTERM a client sees 3001, and it reconnects once the gateway is back"(t, sdk) {
    const gateway = await Gateway.start(t, { dev: true });
    const user = await sdk.connect(gateway);
    const room = await user.subscribe("room");

    assert.equal(await gateway.stop("SIGTERM"), 0);
    assert.deepEqual(await user.events.connecting.next(), { code: 3001, reason: "shutdown" });

    await gateway.start();
    await room.events.subscribed.next();
    await room.sdk.publish(sdk.encode("back"));
    assert.deepEqual(await received(room), ["back"]);
    assert.deepEqual(user.events.disconnected.take(), []);
  },

  async "a large publication crosses TLS in both directions"(t, sdk) {
    const files = selfSigned();
    const gateway = await Gateway.start(t, { listener: { tls: { cert: "cert", key: "key" } } }, files);
    const token = await sign({ sub: "ann" });
    const ann = await sdk.connect(gateway, { token, socket: { ca: files.cert } });
    const room = await ann.subscribe("room");

    const message = "long ".repeat(10_000);
    await room.sdk.publish(sdk.encode(message));
    assert.deepEqual(await received(room), [message]);
  },

  async "only an allowed origin may connect"(t, sdk) {
    const clients = { allowed_origins: ["https://*.example.com"] };
    const gateway = await Gateway.start(t, { clients });
    const token = await sign({ sub: "ann" });

    await sdk.connect(gateway, { token, socket: { origin: "https://app.example.com" } });
    const stranger = sdk.dial(gateway, { token, socket: { origin: "https://example.org" } });
    assert.equal((await stranger.events.error.next()).type, "transport");
    assert.deepEqual(stranger.events.connected.take(), []);
  },

  async "a client beyond max_connections gets in once there is room"(t, sdk) {
    const gateway = await Gateway.start(t, { clients: { max_connections: 1 } });
    const ann = await sdk.login(gateway, "ann");
    const bob = sdk.dial(gateway, { token: await sign({ sub: "bob" }) });
    await bob.events.error.next();
    assert.deepEqual(bob.events.connected.take(), []);

    ann.sdk.disconnect();
    await bob.events.connected.next();
  },

  async "a message beyond max_message ends the connection"(t, sdk) {
    const gateway = await Gateway.start(t, { clients: { max_message: "1KiB" } });
    const ann = await sdk.login(gateway, "ann");

    await assert.rejects(ann.sdk.publish("room", sdk.encode("x".repeat(2000))));
    assert.equal((await ann.events.disconnected.next()).reason, "message size limit exceeded");
  },

  async "the SDK's pongs keep it connected"(t, sdk) {
    const gateway = await Gateway.start(t, { clients: { ping_interval: "1s" } });
    const ann = await sdk.login(gateway, "ann");

    await ann.pings.several(3);
    await ann.subscribe("room");
    ann.assertUndisturbed();
  },

  async "SIGHUP puts a new certificate in use, and closes nothing"(t, sdk) {
    const [first, second] = [selfSigned(), selfSigned()];
    const gateway = await Gateway.start(t, { listener: { tls: { cert: "cert", key: "key" } } }, first);
    const token = await sign({ sub: "ann" });
    const ann = await sdk.connect(gateway, { token, socket: { ca: first.cert } });

    await gateway.reload({}, second);
    await sdk.connect(gateway, { token, socket: { ca: second.cert } });
    await ann.subscribe("room");
    ann.assertUndisturbed();
  },

  async "the backend learns the address from PROXY, or a trusted X-Forwarded-For"(t, sdk) {
    const backend = await Backend.start(t, { connect: () => ({ result: { user: "ann" } }) });
    const forwarded = { headers: { "X-Forwarded-For": "192.0.2.7" } };
    const proxied = {
      createConnection({ host, port }) {
        const socket = connect(port, host);
        socket.write(`PROXY TCP4 192.0.2.8 127.0.0.1 4000 ${port}\r\n`);
        return socket;
      },
    };

    for (const [listener, socket, ip] of [
      [{}, forwarded, "127.0.0.1"],
      [{ trusted_proxies: ["127.0.0.0/8"] }, forwarded, "192.0.2.7"],
      [{ proxy_protocol: true }, proxied, "192.0.2.8"],
    ]) {
      await sdk.connect(await Gateway.start(t, { listener, backend: backend.settings }), { socket });
      assert.equal((await backend.calls.connect.next()).ip, ip);
    }
  },

  async "a login beyond login_timeout is tried again"(t, sdk) {
    const backend = await Backend.start(t, { connect: () => ({ result: { user: "ann" } }) });
    const clients = { login_timeout: "2s" };
    backend.hanging = true;
    const ann = sdk.dial(await Gateway.start(t, { clients, backend: backend.settings }));

    // The SDK reports no close code while it is still connecting.
    await backend.calls.connect.several(2);
    backend.hanging = false;
    await ann.events.connected.next();
    assert.deepEqual(ann.events.disconnected.take(), []);
  },

  async "commands beyond max_command_rate get a temporary error"(t, sdk) {
    const clients = { max_command_rate: 1, max_channels: 1 };
    const ann = await sdk.login(await Gateway.start(t, { clients }), "ann");

    const flood = Array.from({ length: 100 }, () => ann.sdk.presenceStats("room"));
    await assert.rejects(Promise.all(flood), { code: 111, temporary: true });
    await flood[0];
    ann.assertUndisturbed();
  },
});
