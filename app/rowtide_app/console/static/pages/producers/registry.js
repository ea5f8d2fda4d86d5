// The producers of one table or of all, as they come and go.

import { counted, legible, span, whole } from "../../lib/format.js";
import { html, useMemo } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { useQuery } from "../../results/use-query.js";
import { showRow } from "../../results/value.js";
import { Filter, Select } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { NOTHING, When } from "../../ui/layout.js";
import { Empty, Loading, Notice, Problem, State } from "../../ui/states.js";
import { useWindow } from "../../ui/window.js";

const ROW_HEIGHT = 36;
const KINDS = [["", "Any kind"], "primary", "secondary", "on-demand", "foreign", "site", "replica", "cache"];

// The two columns that time changes are named, so that they are kept up to date.
const SQL = `SELECT * EXCLUDE (staleness, last_heard), staleness, last_heard FROM system.producers
  WHERE $table IN ('', "table") AND $kind IN ('', kind)
  AND contains(lower(concat_ws(' ', name, "table", state, predicate, connector)), lower($text))`;

const COLUMNS = [
  { label: "Name", cell: ({ name }) => html`<strong>${legible(name)}</strong>` },
  { label: "Table", class: "optional", cell: ({ table }) => table },
  { label: "Kind", cell: ({ kind }) => html`<span class="tag">${kind}</span>` },
  { label: "State", cell: ({ state, error }) => html`<${State} state=${state} title=${error} />` },
  { label: "Rows where", class: "code optional", cell: ({ predicate }) => predicate && legible(predicate) },
  {
    label: "Behind",
    class: "number muted optional",
    cell: ({ staleness }) => (staleness === null ? NOTHING : span(staleness)),
  },
  { label: "Heard", class: "number muted optional", cell: (row) => html`<${When} time=${row.last_heard} />` },
];

/** With an empty `table`, those of every table. The server does the filtering, so none is out of reach. */
export function Registry({ table, params: { kind = "", text = "" } }) {
  const query = useMemo(
    () => ({ sql: SQL, kind: "continuous", parameters: { table, kind, text } }),
    [table, kind, text],
  );
  const { state, result, error } = useQuery(query);
  const isReady = result && !result.inSnapshot;
  const Found = result?.rows.length ? Rows : NoRows;
  return html`
    <div class="toolbar">
      <${Filter} label="Filter producers" value=${text} onChange=${(text) => setParams({ text })} />
      <${Select} aria-label="Kind" options=${KINDS} value=${kind} onChange=${(kind) => setParams({ kind })} />
      <span class="muted push">${isReady && counted(result.rows.length, "producer")}</span>
      <${State} role="status" state=${state} />
    </div>
    <div class="notices">
      ${error && html`<${Problem} error=${error} />`}
      ${
        result?.partial &&
        html`<${Notice}>Only ${whole(result.rows.length)} are shown. Filter to find the others.<//>`
      }
    </div>
    ${!isReady && state !== "failed" && html`<${Loading} />`}
    ${isReady && html`<${Found} ...${result} table=${table} narrowed=${kind || text} />`}
  `;
}

function Rows({ columns, rows, table }) {
  const sorted = useMemo(() => rows.toSorted(byName), [rows]);
  const shown = COLUMNS.filter(({ label }) => !table || label !== "Table");
  const view = useWindow({
    count: sorted.length,
    rowHeight: ROW_HEIGHT,
    headHeight: ROW_HEIGHT,
    onOpen: (index) => showRow(legible(sorted[index].name), columns, sorted[index]),
  });
  const line = (row, offset) => html`
    <div role="row" aria-rowindex=${view.start + offset + 2} ...${view.rowProps(view.start + offset)}>
      ${shown.map((column) => html`<div role="gridcell" class=${column.class}>${column.cell(row)}</div>`)}
    </div>
  `;
  return html`
    <div
      class="grid registry ${table ? "" : "with-tables"}"
      role="grid"
      aria-label="Producers"
      aria-rowcount=${rows.length + 1}
      ...${view.props}
    >
      <div role="row" class="grid-head" aria-rowindex="1">
        ${shown.map((column) => html`<div role="columnheader" class=${column.class}>${column.label}</div>`)}
      </div>
      <div role="rowgroup" style=${{ paddingTop: `${view.above}px`, paddingBottom: `${view.below}px` }}>
        ${sorted.slice(view.start, view.end).map(line)}
      </div>
    </div>
  `;
}

function NoRows({ narrowed }) {
  return html`
    <${Empty} title=${narrowed ? "No producer matches" : "No producers yet"} icon=${icons.producer}>
      Any that comes appears here at once.
    <//>
  `;
}

function byName(one, other) {
  const column = ["table", "name"].find((each) => one[each] !== other[each]) ?? "id";
  return one[column] < other[column] ? -1 : 1;
}
