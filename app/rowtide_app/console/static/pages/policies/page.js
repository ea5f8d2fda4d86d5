import { list } from "../../api/statements.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { href } from "../../lib/route.js";
import { Page } from "../../ui/layout.js";
import { Empty, Loaded, NotGranted } from "../../ui/states.js";
import { Policy } from "./policy.js";

const ICON = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5a3 3 0 1 0 0 6 3 3 0 0 0 0-6M8 8v.1";
const FIRST_POLICY = `CREATE POLICY quick FOR your_table
WITH (response_time = '1 second', staleness = '5 minutes')`;

export default { path: "policies", title: "Policies", key: "c", icon: ICON, Page: Policies };

function Policies({ who }) {
  return html`
    <${Page} title="Policies" about="The goals that queries must meet, and the copies that would help.">
      ${who.admin ? html`<${All} />` : html`<${NotGranted}>Only an admin sees policies.<//>`}
    <//>
  `;
}

function All() {
  const placement = useLoad(look, [], { every: 3000 });
  const cards = ({ policies, compliance, advice }) =>
    policies.map((policy) => {
      const own = (rows) => rows.filter((row) => row.policy === policy.name);
      return html`<${Policy}
        key=${policy.name}
        policy=${policy}
        goals=${own(compliance)}
        advice=${own(advice)}
        onDone=${placement.reload}
      />`;
    });
  const none = html`
    <${Empty} title="No policies yet" icon=${ICON}>
      <p>A policy sets goals for response time, staleness and availability.</p>
      <p><a href=${href("sql", { sql: FIRST_POLICY })}>Create one in SQL</a></p>
    <//>
  `;
  return html`<${Loaded} from=${placement}>${(seen) => (seen.policies.length ? cards(seen) : none)}<//>`;
}

/** The other two tables are made with the first policy. */
async function look(signal) {
  const policies = await list("FROM system.policies ORDER BY priority, name", signal);
  if (!policies.length) return { policies };
  const [compliance, advice] = await Promise.all([
    list("FROM system.compliance ORDER BY priority, goal", signal),
    list("FROM system.advice ORDER BY advised_at DESC, name", signal),
  ]);
  return { policies, compliance, advice };
}
