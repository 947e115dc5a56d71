// The page has third_party/re2js.js before its own scripts.
declare const RE2JS: typeof import("re2js");
