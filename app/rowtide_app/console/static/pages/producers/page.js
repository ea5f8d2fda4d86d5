import { list } from "../../api/statements.js";
import { compact } from "../../lib/format.js";
import { useLoad, useReveal } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { href } from "../../lib/route.js";
import { Icon, icons } from "../../ui/icons.js";
import { Page } from "../../ui/layout.js";
import { Empty, Loaded } from "../../ui/states.js";
import { Registry } from "./registry.js";

export default { path: "producers", title: "Producers", key: "p", icon: icons.producer, Page: Producers };

const COUNTS = `SELECT "table", count(*) AS count FROM system.producers GROUP BY 1 ORDER BY 1`;

function Producers({ params, who }) {
  const counts = useLoad((signal) => list(COUNTS, signal), [], { every: 3000 });
  const browser = (tables) =>
    tables.length ? html`<${Browser} tables=${tables} params=${params} />` : html`<${None} who=${who} />`;
  return html`
    <${Page} fill title="Producers" about="Who gives each table its rows, and who keeps a copy.">
      <${Loaded} from=${counts}>${browser}<//>
    <//>
  `;
}

function Browser({ tables, params }) {
  const chosen = params.table ?? "";
  const picker = useReveal("[aria-current]", chosen);
  const total = tables.reduce((sum, { count }) => sum + count, 0);
  const link = ({ table, count }) => html`
    <a href=${href("producers", { ...params, table })} aria-current=${table === chosen ? "true" : null}>
      <${Icon} path=${table ? icons.table : icons.menu} />
      <span class="clip" title=${table}>${table || "All tables"}</span>
      <span class="tag push">${compact(count)}</span>
    </a>
  `;
  return html`
    <div class="split">
      <nav class="picker" aria-label="Tables" ref=${picker}>
        ${[{ table: "", count: total }, ...tables].map(link)}
      </nav>
      <div class="detail"><${Registry} table=${chosen} params=${params} /></div>
    </div>
  `;
}

function None({ who }) {
  return html`
    <${Empty} title="No producers to see" icon=${icons.producer}>
      ${
        who.admin
          ? "Programs that publish appear here, as do sources, views, copies and foreign tables' producers."
          : "None gives rows to a table that you have been granted."
      }
    <//>
  `;
}
