import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { describe, test } from "node:test";
import { promisify } from "node:util";

import { parse } from "smol-toml";

import { freePort } from "../harness/balancer.js";
import { Gateway } from "../harness/gateway.js";
import { PATIENCE_MS } from "../harness/inbox.js";
import { extractRecipes } from "../harness/recipes.js";

const recipes = await extractRecipes();

describe("the manual's recipes", { concurrency: 4 }, () => {
  for (const { title, settings, program, output } of recipes) {
    test(`"${title}" prints what the page says`, async (t) => {
      const BACKEND_PORT = await freePort();
      const tables = parse(settings.replaceAll("127.0.0.1:3000", `127.0.0.1:${BACKEND_PORT}`));
      // Without the harness's own key, the one from `--dev` counts.
      const gateway = await Gateway.start(t, { dev: true, api: { key: undefined }, ...tables });
      const env = { BACKEND_PORT, CLIENT_PORT: new URL(gateway.url).port, API_PORT: new URL(gateway.dashboardUrl).port };

      const printed = await promisify(execFile)(process.execPath, [program], { env, timeout: PATIENCE_MS });
      assert.deepEqual(printed, { stdout: output, stderr: "" });
    });
  }
});
