import { list } from "../../api/statements.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { Tabs } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { Page } from "../../ui/layout.js";
import { Empty, Loaded } from "../../ui/states.js";
import { Allocations } from "./allocations.js";
import { REFRESH_MS } from "./reports.js";
import { Usage } from "./usage.js";

const TABS = [
  { id: "usage", label: "Usage", View: Usage },
  { id: "allocations", label: "Allocations", View: Allocations },
];

export default { path: "accounting", title: "Accounting", key: "b", icon: icons.credits, Page: Accounting };

function Accounting({ params, who }) {
  const installed = useLoad(isInstalled, [], { every: REFRESH_MS });
  const tabs = html`<${Tabs} tabs=${TABS} params=${params} who=${who} />`;
  const none = html`
    <${Empty} title="No accounts are kept here yet" icon=${icons.credits}>
      <p>Rowtide can charge a scheduler's jobs to projects. ${who.admin && "Begin with its logs:"}</p>
      ${who.admin && html`<p><code>rowtide accounting ingest --machine NAME FILE...</code></p>`}
    <//>
  `;
  return html`
    <${Page} fill title="Accounting" about="What projects have used, and what they have left.">
      <${Loaded} from=${installed}>${(is) => (is ? tabs : none)}<//>
    <//>
  `;
}

async function isInstalled(signal) {
  const tables = await list("SHOW ALL TABLES", signal);
  return tables.some(({ database, name }) => database === "accounting" && name === "usage");
}
