// The rows of EXPLAIN, as a card for each table.

import { counted, legible } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { Card, Listing } from "../../ui/layout.js";
import { Empty, Notice, State } from "../../ui/states.js";

const MOST_LISTED = 100;
const COLUMNS = [
  {
    label: "Decision",
    cell: ({ chosen }) =>
      html`<${State} state=${chosen ? "chosen" : "passed over"} tone=${chosen ? "good" : "idle"} />`,
  },
  { label: "Producer", class: "unbroken", cell: ({ producer }) => html`<strong>${producer}</strong>` },
  { label: "Kind", class: "optional", cell: ({ kind }) => html`<span class="tag">${kind}</span>` },
  {
    label: "How, or why not",
    class: "rest roomy",
    cell: ({ chosen, how }) => html`<span class=${chosen ? "" : "muted"}>${legible(how)}</span>`,
  },
];

export function Plan({ rows, partial }) {
  if (!rows.length) return html`<${Empty} title="It reads no table">So there is nothing to choose.<//>`;
  const tables = [...Map.groupBy(rows, ({ table, reads }) => `${reads} ${table}`).values()];
  return [partial && html`<${Notice}>The plan is too long to show in full.<//>`, ...tables.map(card)];
}

function card(decisions) {
  const [{ table, reads }] = decisions;
  // Thousands of chosen producers must not hide those that were passed over.
  const sides = [true, false].map((side) => decisions.filter(({ chosen }) => chosen === side));
  const listed = sides.flatMap((side) => side.slice(0, MOST_LISTED));
  const others = decisions.length - listed.length;
  return html`
    <${Card} title=${table} aside=${html`<span class="tag busy">${reads}</span>`}>
      <${Listing} label="Decisions for ${table}" columns=${COLUMNS} rows=${listed} />
      ${others > 0 && html`<p class="muted padded">And ${counted(others, "other")}.</p>`}
    <//>
  `;
}
