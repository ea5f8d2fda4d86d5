import { execute, list } from "../../api/statements.js";
import { clipped, legible } from "../../lib/format.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { href, setParams } from "../../lib/route.js";
import { Filter, Select } from "../../ui/controls.js";
import { Listing, NOTHING, Page, When } from "../../ui/layout.js";
import { Empty, Loaded, Notice, State } from "../../ui/states.js";
import { spanSince } from "../logs/queries.js";

const ICON = "M2 5h12v8H2zM6 5V3h4v2M2 9h12";

export default { path: "jobs", title: "Jobs", key: "r", icon: ICON, Page: Jobs };

const MOST_LISTED = 200;
const STATES = [["", "Any state"], "running", "succeeded", "failed", "killed", "lost"];
const TONES = { running: "busy", succeeded: "good", silent: "warning", killed: "bad", lost: "bad" };
// A job that runs sends a sample every 10 seconds.
const SILENCE = "2 minutes";

const RUNS = `SELECT *, _ts < now() - INTERVAL '${SILENCE}' AS is_old FROM monitor.jobs
  WHERE ($state = '' OR state = $state)
  AND contains(lower(concat_ws(' ', owner, job_id, host, command)), lower($text)) ORDER BY _ts DESC`;
const HEARD = "SELECT DISTINCT owner, job_id, run_id FROM monitor.job_samples";

const text = (value, length = 40) => (value == null ? NOTHING : legible(clipped(value, length)));
const keyOf = ({ owner, job_id, run_id }) => JSON.stringify([owner, job_id, run_id]);

const COLUMNS = [
  { label: "Job", cell: logLink },
  { label: "Owner", cell: ({ owner }) => text(owner) },
  { label: "State", cell: ({ state }) => html`<${State} state=${text(state)} tone=${TONES[state]} />` },
  { label: "Exit", class: "number", cell: ({ exit_code, signal }) => exit_code ?? text(signal) },
  { label: "Started", class: "optional muted", cell: (run) => html`<${When} time=${run.started_at} />` },
  { label: "Ended", class: "optional muted", cell: (run) => html`<${When} time=${run.ended_at} />` },
  { label: "Host", class: "optional muted", cell: ({ host }) => text(host) },
  { label: "Command", class: "optional code", cell: ({ command }) => text(command, 80) },
];

function Jobs({ params: { state = "", filter = "" } }) {
  const runs = useLoad((signal) => look(state, filter, signal), [state, filter], { every: 5000 });
  const actions = html`
    <${Filter} label="Filter jobs" value=${filter} onChange=${(filter) => setParams({ filter })} />
    <${Select}
      aria-label="State"
      options=${STATES}
      value=${state}
      onChange=${(state) => setParams({ state })}
    />
  `;
  return html`
    <${Page} title="Jobs" about="Each run that has reported, with the latest news first." actions=${actions}>
      <${Loaded} from=${runs}>${(found) => html`<${Runs} ...${found} />`}<//>
    <//>
  `;
}

function Runs({ rows, partial }) {
  if (!rows.length) {
    return html`
      <${Empty} title="No jobs to see" icon=${ICON}>
        Those started with <code>rowtide run -- COMMAND</code> appear here, given SELECT on them.
      <//>
    `;
  }
  const silence = `A silent job was running, and has sent nothing for ${SILENCE}. Its site may be cut off.`;
  return html`
    ${rows.some(({ state }) => state === "silent") && html`<${Notice} tone="warning">${silence}<//>`}
    ${partial && html`<${Notice}>Only the newest ${MOST_LISTED} are shown. Filter to find the others.<//>`}
    <div class="card"><${Listing} label="Jobs" columns=${COLUMNS} rows=${rows} keyOf=${keyOf} /></div>
  `;
}

function logLink({ owner, job_id, started_at }) {
  const params = { owner, job: job_id, since: spanSince(started_at) };
  return html`<a href=${href("logs", params)}>${text(job_id)}</a>`;
}

async function look(state, text, signal) {
  const tables = await list("SHOW ALL TABLES", signal);
  const sees = (table) => tables.some(({ database, name }) => `${database}.${name}` === table);
  if (!sees("monitor.jobs")) return { rows: [] };
  const runs = await execute(RUNS, { parameters: { state, text }, maxRows: MOST_LISTED, signal });
  const doubted = runs.rows.filter(({ state, is_old }) => state === "running" && is_old);
  if (doubted.length && sees("monitor.job_samples")) {
    const samples = await execute(HEARD, { kind: "history", since: SILENCE, maxRows: Infinity, signal });
    const heard = new Set(samples.rows.map(keyOf));
    for (const run of doubted) if (!samples.partial && !heard.has(keyOf(run))) run.state = "silent";
  }
  return runs;
}
