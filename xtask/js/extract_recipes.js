// Gives the linter and the type checker the programs of `docs/recipes.md` as files.

import { extractRecipes } from "./harness/recipes.js";

await extractRecipes();
