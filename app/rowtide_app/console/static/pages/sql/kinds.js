// The kinds of query. Those that read a log have an example, on a table that exists.

import { isBuiltIn } from "../../api/catalog.js";
import { html, useMemo } from "../../lib/preact.js";
import { href } from "../../lib/route.js";
import { plainTable } from "../../lib/sql.js";
import { Icon, icons } from "../../ui/icons.js";
import { SqlText } from "../../ui/sql-text.js";

export const KINDS = [
  {
    kind: "latest",
    label: "Latest",
    question: "What is true now?",
    meaning: "The newest row of each key",
    example: (table) => ({ sql: `SELECT * FROM ${table}` }),
  },
  {
    kind: "history",
    label: "History",
    question: "What happened?",
    meaning: "Every tuple so far",
    example: (table) => ({
      sql: `SELECT date_trunc('minute', _ts) AS minute,\n  count(*) AS tuples\nFROM ${table} GROUP BY 1`,
      since: "1h",
      view: "chart",
    }),
  },
  {
    kind: "continuous",
    label: "Continuous",
    question: "What happens next?",
    meaning: "Each change as it comes, after a snapshot if it is a view",
    example: (table) => ({ sql: `SELECT * FROM ${table}` }),
  },
  { kind: "static", label: "Static", meaning: "What its producers give when asked" },
];

export const KIND_OPTIONS = KINDS.map(({ kind, label, meaning }) => [kind, label, meaning]);

/** `tables` are rows of SHOW ACTIVITY. */
export function KindsOfQuery({ tables }) {
  const table = useMemo(() => mostTelling(tables), [tables.length]);
  const card = ({ kind, label, question, meaning, example }) => {
    const params = table && { ...example(plainTable(table.name)), kind };
    return html`
      <a class="kind" href=${href("sql", params ?? { kind })}>
        <span class="kind-head"
          ><strong>${question}</strong
          ><span class="tag busy"><${Icon} path=${icons.play} />${label}</span></span
        >
        <span class="muted">${meaning}</span>
        ${params && html`<${SqlText} sql=${params.sql} />`}
      </a>
    `;
  };
  const cards = KINDS.filter(({ example }) => example).map(card);
  return html`<nav class="kinds" aria-label="Kinds of query">${cards}</nav>`;
}

/** The busiest of the user's own tables, or else the jobs. */
function mostTelling(tables) {
  const rank = ({ name, kind }) => 2 * isBuiltIn(name) + (kind === "view") - (name === "monitor.jobs");
  const busier = (one, other) => (other.tuples_per_second ?? 0) - (one.tuples_per_second ?? 0);
  return tables.toSorted((one, other) => rank(one) - rank(other) || busier(one, other))[0];
}
