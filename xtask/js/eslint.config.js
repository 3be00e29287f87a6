// Run from the root of the repository, to which these paths are relative.

import js from "@eslint/js";
import globals from "globals";

const TUTORIAL = "xtask/js/tutorial/**";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["crates/neap-gateway/assets/**", TUTORIAL], languageOptions: { globals: globals.browser } },
  { files: ["xtask/js/**"], ignores: [TUTORIAL], languageOptions: { globals: globals.nodeBuiltin } },
];
