// A table's rows, as they are now or as they change.

import { html, useMemo, useState } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { quoteTable } from "../../lib/sql.js";
import { Result } from "../../results/result.js";
import { useQuery } from "../../results/use-query.js";
import { Button } from "../../ui/controls.js";

export function Preview({ table, params }) {
  const live = Boolean(params.live) && !table.foreign;
  const [refreshes, setRefreshes] = useState(0);
  const query = useMemo(() => {
    const name = quoteTable(table.id);
    const from = live && (table.key || table.view) ? `latest(${name})` : name;
    return { sql: `SELECT * FROM ${from}`, kind: live ? "continuous" : "latest" };
  }, [table.id, live, refreshes]);
  const byKey = table.key && `${table.key.split(", ")[0]} asc`;
  const run = useQuery(query);
  const refresh = html`<${Button} tone="quiet" onClick=${() => setRefreshes(refreshes + 1)}>Refresh<//>`;
  const follow = html`
    <label class="check">
      <input type="checkbox" checked=${live} onChange=${() => setParams({ live: live ? "" : "yes" })} />Follow
      changes
    </label>
  `;
  return html`
    <${Result} run=${run} params=${{ ...params, sort: params.sort || byKey }}>
      ${!table.foreign && follow} ${!(live && run.stop) && refresh}
    <//>
  `;
}
