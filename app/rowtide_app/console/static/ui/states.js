// What stands in for data, or beside it: waiting, nothing, a fault, a warning.

import { html } from "../lib/preact.js";
import { Icon, icons } from "./icons.js";

const TONES = {
  good: ["running", "live", "ready"],
  busy: ["backfilling", "replacing", "starting", "creating", "dropping", "connecting", "loading"],
  warning: ["retrying", "no worker", "reconnecting", "lapsed", "slow", "refused"],
  bad: ["failed", "down", "unreadable"],
};

/** Shows what `useLoad` gave. Its child is a function of the data. */
export function Loaded({ from: { data, error, reload }, children }) {
  if (error?.kind === "Forbidden") return html`<${NotGranted}>${error.message}<//>`;
  const problem = error && html`<div class="padded"><${Problem} error=${error} onRetry=${reload} /></div>`;
  if (data === undefined) return problem ?? html`<${Loading} />`;
  // The frame itself tells of a lost connection.
  return [error?.kind !== "Unreachable" && problem, children(data)];
}

export function Loading({ what = "Loading" }) {
  return html`<p class="loading" role="status">${what}…</p>`;
}

export function Empty({ title, icon, children }) {
  return html`
    <div class="empty">
      ${icon && html`<${Icon} path=${icon} />`}
      <p class="empty-title">${title}</p>
      <div class="muted">${children}</div>
    </div>
  `;
}

export function NotGranted({ children }) {
  return html`<${Empty} title="Not granted" icon=${icons.lock}>${children}<//>`;
}

export function Notice({ tone = "busy", children, ...props }) {
  return html`
    <div class="notice ${tone}" ...${props}>
      <${Icon} path=${tone === "busy" ? icons.info : icons.warning} />
      <div>${children}</div>
    </div>
  `;
}

export function Problem({ error, onRetry }) {
  return html`
    <${Notice} tone="bad" role="alert">
      ${`${error.message} `}${onRetry && html`<button class="link" onClick=${onRetry}>Try again</button>`}
    <//>
  `;
}

export function Warnings({ warnings = [] }) {
  return warnings.map((warning) => html`<${Notice} tone="warning" role="status">${warning}<//>`);
}

export function toneOf(state) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";
}

export function isTrouble(state) {
  return ["warning", "bad"].includes(toneOf(state));
}

/** The state of a view, a connector or a subscription, as a word with a coloured dot. */
export function State({ state, tone = toneOf(state), ...props }) {
  return state && html`<span class="state ${tone}" ...${props}>${state}</span>`;
}
