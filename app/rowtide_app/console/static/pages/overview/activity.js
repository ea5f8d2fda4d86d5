// Each table's rate, now and since the page was opened.

import { perSecond } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { href } from "../../lib/route.js";
import { Card, Listing, NOTHING, When } from "../../ui/layout.js";
import { Sparkline } from "../../ui/sparkline.js";
import { Empty } from "../../ui/states.js";
import { NoTables, TableLink } from "../tables/parts.js";

const MOST_SAMPLES = 90;
const LONGEST_GAP_MS = 20_000;
const MOST_LISTED = 20;

let recorded = {};

/** Adds a sample, and gives `{total, byTable}`. After a gap it starts again: a sparkline cannot show one. */
export function recordRates(who, tables) {
  const last = recorded.who === who && Date.now() - recorded.at < LONGEST_GAP_MS ? recorded : {};
  const after = (samples = [], sample) => [...samples, sample].slice(-MOST_SAMPLES);
  const known = tables.filter((table) => table.tuples_per_second !== null);
  const published = tables.filter(({ kind }) => kind === "table").map((table) => table.tuples_per_second);
  const total = published.reduce((sum, rate) => sum + rate, 0);
  // A grant of some rows hides its table's rate, and a total without that would be wrong.
  const hasTotal = published.length > 0 && (who.admin || !published.includes(null));
  recorded = {
    who,
    at: Date.now(),
    total: hasTotal ? after(last.total, total) : [],
    byTable: new Map(
      known.map(({ name, tuples_per_second: rate }) => [name, after(last.byTable?.get(name), rate)]),
    ),
  };
  return recorded;
}

export function Activity({ tables, nodes, rates, who }) {
  const mean = (samples = []) => samples.reduce((sum, rate) => sum + rate, 0) / (samples.length || 1);
  const byRate = tables.toSorted(
    (one, other) => mean(rates.byTable.get(other.name)) - mean(rates.byTable.get(one.name)),
  );
  // The busiest are chosen, and then left in order of name, so that rows do not trade places.
  const chosen = new Set(byRate.slice(0, MOST_LISTED));
  const columns = [
    { label: "Table", cell: ({ name, kind }) => html`<${TableLink} name=${name} kind=${kind} />` },
    {
      label: "Trend",
      class: "trend",
      cell: ({ name }) => rates.byTable.has(name) && html`<${Sparkline} values=${rates.byTable.get(name)} />`,
    },
    {
      label: "Tuples/s",
      class: "number",
      cell: ({ tuples_per_second: rate }) => (rate === null ? NOTHING : perSecond(rate)),
    },
    {
      label: "Last tuple",
      class: "number optional muted",
      cell: (table) => html`<${When} time=${table.last_published} />`,
    },
  ];
  const more = html`<a href=${href("tables")}>The ${MOST_LISTED} busiest of ${tables.length}</a>`;
  const none = nodes.length
    ? html`<${Empty} title="Only foreign tables">Nothing is published to those, so they have no rate.<//>`
    : html`<${NoTables} who=${who} />`;
  return html`
    <${Card} title="Activity" aside=${tables.length > MOST_LISTED ? more : "Over the last 10 seconds"}>
      ${
        tables.length
          ? html`<${Listing}
              label="Rates"
              columns=${columns}
              rows=${tables.filter((each) => chosen.has(each))}
              keyOf=${({ name }) => name}
            />`
          : none
      }
    <//>
  `;
}
