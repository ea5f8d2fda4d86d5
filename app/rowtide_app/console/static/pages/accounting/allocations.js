// What each allocation has left, and how long that will last.

import { whole } from "../../lib/format.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { Filter } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { Card, Listing, NOTHING } from "../../ui/layout.js";
import { Empty, Loaded, State, Warnings } from "../../ui/states.js";
import { Filters, Narrowing } from "./filters.js";
import { ExportButton, Figures, REFRESH_MS, figure, named, report, total } from "./reports.js";

const MOST_LISTED = 200;
const DAY_MS = 86_400_000;
const URGENCY = ["used up", "runs out"];

const amount = (label, column, more = "optional") => ({
  label,
  class: `number ${more}`,
  cell: (row) => html`<span title=${row[column]}>${figure(row[column])}</span>`,
});

const COLUMNS = [
  { label: "Allocation", cell: (row) => html`<${Title} ...${row} />` },
  { label: "Use", class: "use optional", cell: (row) => html`<${Meter} ...${row} />` },
  amount("Spent", "spent"),
  amount("Held", "held"),
  amount("Balance", "balance", ""),
  amount("Burn a day", "burn_per_day"),
  { label: "Runs out", cell: (row) => html`<${State} ...${outlookOf(row)} />` },
];

export function Allocations({ params, who }) {
  const { project, machine, ended, text = "" } = params;
  const selection = { project, machine, current: !ended };
  const balances = useLoad((signal) => report("balances", selection, signal), [selection], {
    every: REFRESH_MS,
  });
  const matches = (row) =>
    row.allocation && `${row.allocation} ${row.project}`.toLowerCase().includes(text.toLowerCase());
  return html`
    <div class="toolbar">
      <${Filter} label="Filter by name" value=${text} onChange=${(text) => setParams({ text })} />
      <label class="check">
        <input type="checkbox" checked=${!!ended} onChange=${() => setParams({ ended: ended ? "" : "1" })} />
        Include those that are over
      </label>
      <${Filters} filters=${{ project, machine }} />
      <div class="push"><${ExportButton} name="balances" parameters=${selection} /></div>
    </div>
    <div class="page-body">
      <${Loaded} from=${balances}>
        ${({ rows, warnings }) => html`
          <${Warnings} warnings=${warnings} />
          ${
            rows.some(matches)
              ? html`<${Balances} rows=${rows.filter(matches)} />`
              : html`<${NoAllocations} who=${who} isNarrowed=${project || machine || text} />`
          }
        `}
      <//>
    </div>
  `;
}

function Balances({ rows }) {
  const active = rows.filter(({ state }) => state === "active");
  const rank = ({ outlook, runs_out_on }) => (URGENCY.includes(outlook) ? (runs_out_on ?? "") : "later");
  const listed = rows.toSorted((one, other) => rank(one).localeCompare(rank(other))).slice(0, MOST_LISTED);
  const figures = [
    ["Active allocations", active.length],
    ["Their balance", total(active, "balance")],
    ["Held for jobs", total(active, "held")],
    ["Running out early", active.filter(({ outlook }) => URGENCY.includes(outlook)).length],
  ];
  const key = html`
    <ul class="meter-key small">
      <li class="spent">spent</li>
      <li class="held">held</li>
      <li class="elapsed">time gone</li>
    </ul>
  `;
  return html`
    <${Figures} figures=${figures} />
    <${Card} title="Allocations" aside=${key}>
      <${Listing} label="Balances" columns=${COLUMNS} rows=${listed} keyOf=${({ account }) => account} />
    <//>
    <p class="muted small">
      ${rows.length > MOST_LISTED && `The ${MOST_LISTED} most urgent of ${whole(rows.length)}. `} In credits.
      Burn is the mean of the last 30 days, for those who see all of an allocation's usage.
    </p>
  `;
}

function Title({ allocation, project, machine, qos, ends_on }) {
  const limits = [machine !== "*" && `on ${named(machine)}`, qos !== "*" && `QOS ${named(qos)}`];
  return html`
    <div class="allocation">
      <strong>${named(allocation)}</strong>
      <p class="muted small">
        <${Narrowing} filter="project" name=${project} />
        ${[...limits, `until ${ends_on}`].filter(Boolean).map((each) => html`<span>${each}</span>`)}
      </p>
    </div>
  `;
}

function Meter(row) {
  const credits = Number(row.granted) + Number(row.transferred);
  const [starts, ends] = [Date.parse(row.starts_on), Date.parse(row.ends_on) + DAY_MS];
  const share = (part, all) => (part > 0 ? Math.min(1, part / Math.max(all, 0)) : 0);
  const spent = share(row.spent, credits);
  const held = Math.min(1 - spent, share(row.held, credits));
  const style = { "--spent": spent, "--held": held, "--elapsed": share(Date.now() - starts, ends - starts) };
  const percent = credits > 0 ? `${Math.round((100 * row.spent) / credits)}%` : NOTHING;
  return html`
    <div class="meter ${outlookOf(row).tone}" style=${style} aria-hidden="true">
      <span class="spent" /><span class="held" /><span class="elapsed" />
    </div>
    <p class="muted small">${percent} of ${figure(credits)}</p>
  `;
}

function outlookOf({ state, outlook, runs_out_on }) {
  if (state !== "active") return { state, tone: state === "frozen" ? "busy" : "idle" };
  return {
    "used up": { state: "has run out", tone: "bad" },
    "runs out": { state: runs_out_on, tone: "warning" },
    lasts: { state: "not before its end", tone: "good" },
    unknown: { state: "unknown", tone: "idle" },
  }[outlook];
}

function NoAllocations({ who, isNarrowed }) {
  if (isNarrowed) return html`<${Empty} title="No allocation matches" icon=${icons.credits} />`;
  const how = html`
    <p>An allocation gives a project credits for a period:</p>
    <p><code>rowtide accounting allocation add --help</code></p>
  `;
  return html`
    <${Empty} title="No current allocations" icon=${icons.credits}>
      ${who.admin ? how : "You see those of the projects that you lead or belong to."}
    <//>
  `;
}
