import { execute, list } from "../../api/statements.js";
import { capitalised, counted, whole } from "../../lib/format.js";
import { useLoad } from "../../lib/hooks.js";
import { html, useLayoutEffect, useState } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { Button, Filter, Select } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { Page } from "../../ui/layout.js";
import { Empty, Loaded, Loading, Notice, Problem, State, Warnings } from "../../ui/states.js";
import { Lines } from "./lines.js";
import { LEVELS, SPANS, queriesFor } from "./queries.js";
import { useLines } from "./use-lines.js";

const ICON = "M2 3.5h.1M5 3.5h9M2 8h.1M5 8h6M2 12.5h.1M5 12.5h8";

export default { path: "logs", title: "Job logs", key: "j", icon: ICON, Page: Logs };

const LEVEL_OPTIONS = [
  ["", "Everything"],
  ...LEVELS.slice(0, -1).map((level) => [level, `${capitalised(level.toLowerCase())} and above`]),
  ["output", "Printed output"],
  ["stderr", "Standard error"],
];
const SPAN_OPTIONS = SPANS.map(([span, label]) => [span, label]);
const RECENT_JOBS = "SELECT job_id FROM monitor.jobs GROUP BY job_id ORDER BY max(started_at) DESC";

function Logs({ params }) {
  const tables = useLoad((signal) => list("SHOW ALL TABLES", signal), []);
  return html`
    <${Page} fill title="Job logs" about="What jobs print and log, as it happens. Times are in UTC.">
      <${Loaded} from=${tables}>
        ${(all) => {
          const visible = new Set(all.map(({ database, name }) => `${database}.${name}`));
          if (queriesFor({}).some(({ table }) => visible.has(table))) {
            return html`<${Viewer} params=${params} visible=${visible} />`;
          }
          return html`
            <${Empty} title="No logs to see" icon=${ICON}>
              They need SELECT on <code>monitor.logs</code> or <code>monitor.job_output</code>, which an admin
              can grant.
            <//>
          `;
        }}
      <//>
    <//>
  `;
}

function Viewer({ params, visible }) {
  const { owner, job, text, since = "15m" } = params;
  // A link's level that is not one of these filters nothing, and must not look as if it did.
  const [level] = LEVEL_OPTIONS.find(([each]) => each.toLowerCase() === params.level?.toLowerCase()) ?? [""];
  const sources = queriesFor({ level, owner, job, text, since }).filter(({ table }) => visible.has(table));
  const arriving = useLines(sources);
  const [paused, setPaused] = useState(null);
  useLayoutEffect(() => setPaused(null), [arriving.subject]);
  const following = !paused || paused.subject !== arriving.subject;
  const { lines, partial } = following ? arriving : paused;
  const waiting = following ? 0 : arriving.received - paused.received;
  const states = arriving.statuses.map(({ state }) => state);
  const state = states.find((each) => each !== "live") ?? (following ? "live" : "paused");
  const set = (name) => (value) => setParams({ [name]: value });

  return html`
    <div class="toolbar">
      <${Filter} label="Text in the line" class="grow" value=${text} onChange=${set("text")} />
      <${Filter} label="Owner" size="10" value=${owner} onChange=${set("owner")} />
      <${Filter} label="Job id" list="jobs" size="12" value=${job} onChange=${set("job")} />
      ${visible.has("monitor.jobs") && html`<${RecentJobs} />`}
      <${Select} aria-label="Level" options=${LEVEL_OPTIONS} value=${level} onChange=${set("level")} />
      <${Select} aria-label="Since" options=${SPAN_OPTIONS} value=${since} onChange=${set("since")} />
      <div class="row push">
        <span class="muted unbroken"
          >${counted(lines.length, "line")}${waiting > 0 && `, ${whole(waiting)} more`}</span
        >
        <${State} role="status" state=${state} />
        <${Button}
          icon=${following ? icons.pause : icons.play}
          onClick=${() => setPaused(following ? arriving : null)}
        >
          ${following ? "Pause" : "Follow"}
        <//>
      </div>
    </div>
    <div class="notices">
      ${arriving.statuses.map(({ error, warnings }) =>
        error ? html`<${Problem} error=${error} />` : html`<${Warnings} warnings=${warnings} />`,
      )}
      ${partial && html`<${Notice}>Only the newest ${whole(lines.length)} lines are kept here.<//>`}
    </div>
    ${
      lines.length
        ? html`<${Lines}
            lines=${lines}
            following=${following}
            onPause=${() => following && setPaused(arriving)}
          />`
        : html`<${NoLines} state=${state} filtered=${level || owner || job || text} />`
    }
  `;
}

function NoLines({ state, filtered }) {
  if (state === "failed") return null;
  if (state === "connecting") return html`<${Loading} what="Subscribing" />`;
  if (filtered)
    return html`<${Empty} title="No line matches yet" icon=${ICON}>Any that does will appear here.<//>`;
  return html`
    <${Empty} title="No lines in that time" icon=${ICON}>
      Start a job with <code>rowtide run -- COMMAND</code>, and its output appears here.
    <//>
  `;
}

/** Suggestions only, so a failure to get them is not worth a word. */
function RecentJobs() {
  const { data } = useLoad((signal) => execute(RECENT_JOBS, { signal, maxRows: 100 }), []);
  return html`<datalist id="jobs">
    ${data?.rows.map(({ job_id }) => html`<option value=${job_id} />`)}
  </datalist>`;
}
