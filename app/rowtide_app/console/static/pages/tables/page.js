import { isBuiltIn, listTables } from "../../api/catalog.js";
import { useLoad, useReveal } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { href, setParams } from "../../lib/route.js";
import { plainTable } from "../../lib/sql.js";
import { Filter, Tabs } from "../../ui/controls.js";
import { Icon, icons } from "../../ui/icons.js";
import { Facts, Page } from "../../ui/layout.js";
import { Empty, Loaded, Notice, State } from "../../ui/states.js";
import { Columns } from "./columns.js";
import { NoTables } from "./parts.js";
import { Preview } from "./preview.js";
import { Producers } from "./producers.js";
import { Versions } from "./versions.js";

export default { path: "tables", title: "Tables", key: "t", icon: icons.table, Page: Tables };

const TABS = [
  { id: "", label: "Rows", View: Preview },
  { id: "columns", label: "Columns", View: Columns },
  { id: "versions", label: "Versions", View: Versions },
  { id: "producers", label: "Producers", View: Producers },
];
// It has no log, and so no schemas in the registry.
const FOREIGN_TABS = TABS.filter(({ id }) => id !== "versions");

function Tables({ params, who }) {
  const tables = useLoad(listTables, [], { every: 5000 });
  return html`
    <${Page} fill title="Tables" about="What is published, and the views that are kept from it.">
      <${Loaded} from=${tables}>
        ${(all) => html`<${all.length ? Browser : NoTables} tables=${all} params=${params} who=${who} />`}
      <//>
    <//>
  `;
}

function Browser({ tables, params }) {
  const ordered = tables.toSorted((one, other) => isBuiltIn(one.id) - isBuiltIn(other.id));
  const table = params.name
    ? tables.find(({ id }) => id.toLowerCase() === params.name.toLowerCase())
    : ordered[0];
  const matching = ordered.filter(({ id }) => id.toLowerCase().includes(params.filter?.toLowerCase() ?? ""));
  const picker = useReveal("[aria-current]", table?.id);
  const link = (each) => html`
    <a
      href=${href("tables", { name: each.id, tab: params.tab, filter: params.filter })}
      aria-current=${each === table ? "true" : null}
    >
      <${Icon} path=${icons[each.kind]} /><span class="clip">${each.name}</span>
    </a>
  `;
  const databases = [...Map.groupBy(matching, ({ database }) => database)];
  return html`
    <div class="split">
      <nav class="picker" aria-label="Tables" ref=${picker}>
        <${Filter}
          label="Filter tables"
          value=${params.filter}
          onChange=${(filter) => setParams({ filter })}
        />
        ${databases.map(
          ([database, members]) =>
            html`<h2>${database}</h2>
              ${members.map(link)}`,
        )}
        ${!matching.length && html`<p class="muted padded">No name has that in it.</p>`}
      </nav>
      ${
        table
          ? html`<${Table} key=${table.id} table=${table} params=${params} />`
          : html`<${Empty} title="There is no table ${params.name}">
              It was dropped, or is not granted to you.
            <//>`
      }
    </div>
  `;
}

function Table({ table, params }) {
  const { id, kind, view, foreign } = table;
  const query = { sql: `SELECT * FROM ${plainTable(id)}`, kind: foreign && "static" };
  const facts = [
    ["Key", table.key ?? "none"],
    ["Event time", table.event_time],
    ["Latest kept for", table.latest_retention],
    ["History kept for", !foreign && (table.history_retention ?? "ever")],
    ["Lag", view?.lag],
  ];
  return html`
    <div class="detail">
      <div class="detail-head">
        <div class="row wrap">
          <h2>${id}</h2>
          <span class="tag">${kind}</span>
          <${State} state=${view?.state} />
          <div class="row push">
            <a class="button" href=${href("lineage", { node: `${kind}:${id}` })}>Lineage</a>
            <a class="button" href=${href("sql", query)}>Query</a>
          </div>
        </div>
        <${Facts} facts=${facts} />
        ${view?.error && html`<${Notice} tone="bad">${view.error}<//>`}
      </div>
      <${Tabs} tabs=${foreign ? FOREIGN_TABS : TABS} table=${table} params=${params} />
    </div>
  `;
}
