const { configs } = require("@eslint/js");
const globals = require("globals");

module.exports = [
  configs.recommended,
  { files: ["**/*.cjs"], languageOptions: { globals: globals.node } },
  { files: ["**/*.js"], languageOptions: { globals: globals.browser } },
];
