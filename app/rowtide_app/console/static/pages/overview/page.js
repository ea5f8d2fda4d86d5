import { isBuiltIn } from "../../api/catalog.js";
import { execute, list } from "../../api/statements.js";
import { clipped } from "../../lib/format.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { Page } from "../../ui/layout.js";
import { Loaded, Notice } from "../../ui/states.js";
import { KindsOfQuery } from "../sql/kinds.js";
import { NoTables } from "../tables/parts.js";
import { Activity, recordRates } from "./activity.js";
import { Attention } from "./attention.js";
import { Figures } from "./figures.js";

export default {
  path: "overview",
  title: "Overview",
  key: "o",
  icon: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  Page: Overview,
};

function Overview({ who }) {
  const survey = useLoad((signal) => look(who, signal), [], { every: 2000 });
  const firstSteps = html`<div class="card"><${NoTables} who=${who} /></div>`;
  return html`
    <${Page} title="Overview" about="Programs publish tuples to tables, and you ask about them in SQL.">
      <${Loaded} from=${survey}>
        ${(seen) => html`
          ${seen.tables.some(({ name }) => name === "grid.simulation") && html`<${Simulation} />`}
          ${who.admin && !isInUse(seen) && firstSteps}
          <${Figures} ...${seen} who=${who} />
          <div class="overview-columns">
            <div class="stack">
              <${Attention} ...${seen} who=${who} />
              <${KindsOfQuery} tables=${seen.tables} />
            </div>
            <${Activity} ...${seen} who=${who} />
          </div>
        `}
      <//>
    <//>
  `;
}

function isInUse({ tables, nodes }) {
  const isUsed = ({ name, last_published }) => (name === "monitor.jobs" ? last_published : !isBuiltIn(name));
  return tables.some(isUsed) || nodes.some(({ kind }) => kind === "foreign table");
}

async function look(who, signal) {
  const statements = ["SHOW ACTIVITY", "SHOW LINEAGE", "SHOW WORKERS"];
  const [tables, nodes, workers] = await Promise.all(statements.map((sql) => list(sql, signal)));
  tables.sort((one, other) => isBuiltIn(one.name) - isBuiltIn(other.name));
  return { tables, nodes, workers, rates: recordRates(who, tables) };
}

/** Data that is made up says so, in a table. */
function Simulation() {
  const { data } = useLoad((signal) => execute("FROM grid.simulation", { signal, maxRows: 1 }), []);
  const description = data?.rows[0]?.description;
  return typeof description === "string" && html`<${Notice}>${clipped(description, 500)}<//>`;
}
