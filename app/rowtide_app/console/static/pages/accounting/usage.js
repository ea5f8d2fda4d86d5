// Usage over time, and by project, user and machine.

import { capitalised, counted } from "../../lib/format.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { Choice, Field, Select } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { Card } from "../../ui/layout.js";
import { Empty, Loaded, Warnings } from "../../ui/states.js";
import { PERIODS, bucketsBetween, isMonth, recentMonths, spanOf } from "./calendar.js";
import { Columns, MOST_SERIES, colourOf } from "./columns.js";
import { Filters, Narrowing } from "./filters.js";
import { ExportButton, Figures, REFRESH_MS, figure, report, total } from "./reports.js";

const GROUPS = { project: "project", user: "user_name", machine: "machine" };
const MEASURES = {
  charged: "Credits",
  processor_hours: "Processor-hours",
  gpu_hours: "GPU-hours",
  jobs: "Jobs",
};
const MOST_RANKED = 12;

export function Usage({ params, who }) {
  const among = (options, name) => (options.includes(params[name]) ? params[name] : options[0]);
  const periods = PERIODS.map(([id]) => id);
  const period = isMonth(params.period) ? params.period : among(periods, "period");
  const split = among(Object.keys(GROUPS), "split");
  const measure = among(Object.keys(MEASURES), "measure");
  const filters = { project: params.project, user: params.user, machine: params.machine };
  const selection = { ...filters, ...spanOf(period) };
  const usage = useLoad((signal) => look(selection, split, signal), [selection, split], {
    every: REFRESH_MS,
  });
  const choose = (name) => (value) => setParams({ [name]: value });
  const isNarrowed = Object.values(selection).some(Boolean);

  return html`
    <div class="toolbar">
      <${Choice} label="Period" options=${PERIODS} value=${period} onChange=${choose("period")} />
      <${Field} label="Month" inline>
        <${Select}
          options=${[["", "Any"], ...recentMonths()]}
          value=${isMonth(period) ? period : ""}
          onChange=${choose("period")}
        />
      <//>
      <${Field} label="Show" inline>
        <${Select} options=${Object.entries(MEASURES)} value=${measure} onChange=${choose("measure")} />
      <//>
      <${Filters} filters=${filters} />
      <div class="push">
        <${ExportButton} name="usage" parameters=${{ ...selection, by: Object.keys(GROUPS) }} />
      </div>
    </div>
    <div class="page-body">
      <${Loaded} from=${usage}>
        ${(seen) => html`
          <${Warnings} warnings=${seen.warnings} />
          ${
            seen.series
              ? html`<${Charts} ...${seen} split=${split} measure=${measure} onSplit=${choose("split")} />`
              : html`<${NoUsage} who=${who} isNarrowed=${isNarrowed} />`
          }
        `}
      <//>
    </div>
  `;
}

async function look(selection, split, signal) {
  const groups = Object.keys(GROUPS);
  const answers = await Promise.all(groups.map((by) => report("usage", { ...selection, by }, signal)));
  const ranked = Object.fromEntries(groups.map((group, place) => [group, answers[place].rows]));
  const days = ranked.machine.flatMap((row) => [row.first_day, row.last_day]).sort();
  const { warnings } = answers[0];
  if (!days.length) return { warnings };
  const { grain, buckets } = bucketsBetween(selection.from ?? days[0], days.at(-1));
  const from = selection.from ?? buckets[0];
  const { rows: series } = await report("usage", { ...selection, from, by: [grain, split] }, signal);
  return { warnings, ranked, grain, buckets, series };
}

function Charts({ ranked, grain, buckets, series, split, measure, onSplit }) {
  const ranking = (group) =>
    ranked[group]
      .map((row) => ({ name: row[GROUPS[group]], value: Number(row[measure]) }))
      .sort((one, other) => other.value - one.value);
  const totals = Object.entries(MEASURES).map(([column, title]) => [title, total(ranked.project, column)]);
  const points = series.map((row) => ({
    at: row[grain],
    name: row[GROUPS[split]],
    value: Number(row[measure]),
  }));
  const splits = Object.keys(GROUPS).map((group) => [group, capitalised(group)]);
  const leaders = ranking(split).slice(0, MOST_SERIES);
  return html`
    <${Figures} figures=${totals.filter(([title, value]) => value || title !== MEASURES.gpu_hours)} />
    <${Card}
      title="${MEASURES[measure]} a ${grain}"
      aside=${html`<${Choice} label="Split by" options=${splits} value=${split} onChange=${onSplit} />`}
    >
      <${Columns} buckets=${buckets} points=${points} names=${leaders.map(({ name }) => name)} />
    <//>
    <div class="rankings">
      ${Object.keys(GROUPS).map(
        (group) => html`<${Ranking} group=${group} rows=${ranking(group)} isSplit=${group === split} />`,
      )}
    </div>
  `;
}

function Ranking({ group, rows, isSplit }) {
  const longest = rows[0]?.value || 1;
  const bar = ({ name, value }, place) => html`
    <li key=${name}>
      <${Narrowing} filter=${group} name=${name} />
      <span class="bar" style=${{ "--share": value / longest, "--colour": isSplit ? colourOf(place) : "" }} />
      <span class="number">${figure(value)}</span>
    </li>
  `;
  const aside = rows.length > MOST_RANKED && `${MOST_RANKED} of ${counted(rows.length, group)}`;
  return html`
    <${Card} title="By ${group}" aside=${aside}>
      <ol class="bars">
        ${rows.slice(0, MOST_RANKED).map(bar)}
      </ol>
    <//>
  `;
}

function NoUsage({ who, isNarrowed }) {
  if (isNarrowed) {
    return html`<${Empty} title="No jobs match" icon=${icons.credits}
      >Try a longer period, or fewer filters.<//
    >`;
  }
  if (who.admin) {
    return html`
      <${Empty} title="No job has been charged yet" icon=${icons.credits}>
        <code>rowtide accounting status</code> says if any are waiting, and why.
      <//>
    `;
  }
  return html`
    <${Empty} title="No usage to see" icon=${icons.credits}>
      A PI sees their projects' usage here, and a member their own.
    <//>
  `;
}
