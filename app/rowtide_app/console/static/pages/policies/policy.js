// One policy: its terms, how each goal is met, and what is advised.

import { capitalised, counted, span, whole } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { Button } from "../../ui/controls.js";
import { showDialog } from "../../ui/dialog.js";
import { Card, Facts, Listing, NOTHING, When } from "../../ui/layout.js";
import { SqlText } from "../../ui/sql-text.js";
import { StatementDialog } from "../../ui/statement-dialog.js";
import { State } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";

const ADVICE_TONES = { advised: "warning", trying: "busy", kept: "good", dropped: "idle", failed: "bad" };
const GOALS = [
  { label: "Goal", cell: ({ goal }) => html`<strong>${capitalised(goal.replace("_", " "))}</strong>` },
  { label: "Compliance", cell: verdict },
  { label: "Target", class: "number unbroken", cell: ({ target, unit }) => measure(target, unit) },
  { label: "Actual", class: "number unbroken", cell: ({ actual, unit }) => measure(actual, unit) },
  { label: "Queries", class: "number optional", cell: ({ queries }) => whole(queries ?? 0) },
  {
    label: "Checked",
    class: "number muted optional",
    cell: (goal) => html`<${When} time=${goal.checked_at} />`,
  },
];

export function Policy({ policy, goals, advice, onDone }) {
  const facts = [
    ["Tables", policy.tables],
    ["Goals", policy.goals],
    ["Priority", policy.priority],
    ["Hours", policy.hours],
    ["Budget", policy.budget],
  ];
  const aside = html`<span class="tag">${policy.mode}</span>${overall(goals)}`;
  return html`
    <${Card} title=${policy.name} aside=${aside}>
      <div class="padded stack">
        <${Facts} facts=${facts} />
        <details>
          <summary>Definition</summary>
          <div class="statement"><${SqlText} sql=${policy.statement} /></div>
        </details>
      </div>
      ${goals.length > 0 && html`<${Listing} label="Goals" columns=${GOALS} rows=${goals} />`}
      ${
        advice.length > 0 &&
        html`<ul class="advice" aria-label="Advice for ${policy.name}">
          ${advice.map((each) => html`<${Advice} key=${each.name} ...${each} onDone=${onDone} />`)}
        </ul>`
      }
    <//>
  `;
}

function Advice({ name, statement, reason, state, advised_at, onDone }) {
  function done() {
    toast(`The advice ${name} has been run.`, "good");
    onDone();
  }
  const dialog = html`<${StatementDialog} title="Run this advice?" verb="Run" sql=${statement} onDone=${done}>
    <p>${reason}</p>
  <//>`;
  return html`
    <li>
      <div class="row wrap">
        <strong>${name}</strong>
        <${State} state=${state} tone=${ADVICE_TONES[state]} />
        <span class="muted"><${When} time=${advised_at} /></span>
        ${
          statement &&
          state === "advised" &&
          html`<${Button} tone="push" aria-label="Run ${name}" onClick=${() => showDialog(dialog)}>Run<//>`
        }
      </div>
      <p class="muted">${reason}</p>
      ${statement && html`<div class="statement"><${SqlText} sql=${statement} /></div>`}
    </li>
  `;
}

function overall(goals) {
  const missed = goals.filter(({ met }) => met === false).length;
  if (missed) return html`<${State} state="${counted(missed, "goal")} missed" tone="bad" />`;
  if (goals.some(({ met }) => met)) return html`<${State} state="none missed" tone="good" />`;
  return html`<${State} state="not measured yet" tone="idle" />`;
}

function verdict({ met }) {
  if (met === null) return html`<${State} state="not measured" tone="idle" />`;
  return html`<${State} state=${met ? "met" : "missed"} tone=${met ? "good" : "bad"} />`;
}

function measure(value, unit) {
  if (typeof value !== "number") return value ?? NOTHING;
  // Rounding up could show a missed goal as met.
  return unit === "seconds" ? span(value) : `${Math.floor(value * 1000 + 1e-6) / 1000}%`;
}
