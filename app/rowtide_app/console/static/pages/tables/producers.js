// Who has published to a table lately, going by the origins in its history. A foreign table's are registered.

import { execute } from "../../api/statements.js";
import { whole } from "../../lib/format.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { quoteTable } from "../../lib/sql.js";
import { Field, Select } from "../../ui/controls.js";
import { Card, Listing, When } from "../../ui/layout.js";
import { Empty, Loaded, NotGranted, Notice, Warnings } from "../../ui/states.js";
import { Registry } from "../producers/registry.js";

const MOST_LISTED = 200;
const SPANS = [
  ["10m", "10 minutes"],
  ["1h", "hour"],
  ["1d", "day"],
  ["30d", "30 days"],
];
const COLUMNS = [
  {
    label: "Origin",
    class: "code",
    cell: ({ origin }) => origin ?? html`<span class="muted">not recorded</span>`,
  },
  { label: "Tuples", class: "number", cell: ({ tuples }) => whole(tuples) },
  { label: "Newest", class: "number muted", cell: ({ newest }) => html`<${When} time=${newest} />` },
];

export function Producers({ table, params }) {
  if (table.foreign) return html`<${Registry} table=${table.id} params=${params} />`;
  if (table.view) {
    return html`<${Empty} title="Its query is its only producer">Workers keep a view from what it reads.<//>`;
  }
  return html`<${Origins} table=${table} since=${params.since ?? "1h"} />`;
}

function Origins({ table, since }) {
  const sql = `SELECT _origin AS origin, count(*) AS tuples, max(_ts) AS newest
    FROM history(${quoteTable(table.id)}) GROUP BY 1 ORDER BY 2 DESC, 1`;
  const origins = useLoad((signal) => execute(sql, { since, signal, maxRows: MOST_LISTED }), [sql, since]);
  if (origins.error?.kind === "NotFound") {
    return html`<${NotGranted}>Your grant must include <code>_origin</code>, and any event time.<//>`;
  }
  const span = html`
    <${Field} label="Dated in the last" inline>
      <${Select} options=${SPANS} value=${since} onChange=${(since) => setParams({ since })} />
    <//>
  `;
  return html`
    <div class="page-body">
      <${Warnings} warnings=${origins.data?.warnings} />
      ${origins.data?.partial && html`<${Notice}>Only the ${MOST_LISTED} busiest producers are shown.<//>`}
      <${Card} title="Producers" aside=${span}>
        <${Loaded} from=${origins}>
          ${({ rows }) =>
            rows.length
              ? html`<${Listing} label="Origins" columns=${COLUMNS} rows=${rows} />`
              : html`<${Empty} title="No tuples in that time">Try a longer one.<//>`}
        <//>
      <//>
    </div>
  `;
}
