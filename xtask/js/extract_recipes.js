// Gives the linter and the type checker the programs of `docs/recipes.md` and `docs/gateway.md` as files.

import { extractRecipes } from "./harness/recipes.js";
import { extractBrowserClient } from "./harness/tutorial.js";

await extractRecipes();
await extractBrowserClient();
