// The pages, in the order of the menu. Each gives `{path, title, key, icon, Page}`: `key` follows G as its
// shortcut, `icon` is an SVG path, and `Page` is given `params`, `visit` and `who`.

const modules = await Promise.all([
  import("./overview/page.js"),
  import("./tables/page.js"),
  import("./producers/page.js"),
  import("./sql/page.js"),
  import("./plans/page.js"),
  import("./jobs/page.js"),
  import("./logs/page.js"),
  import("./lineage/page.js"),
  import("./policies/page.js"),
  import("./data/page.js"),
  import("./accounting/page.js"),
  import("./suspense/page.js"),
  import("./access/page.js"),
]);

export const pages = modules.map((module) => module.default);
