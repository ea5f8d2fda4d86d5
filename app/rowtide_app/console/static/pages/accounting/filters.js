// The project, user and machine that a page is narrowed to.

import { html } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { Button } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { named } from "./reports.js";

export function narrow(filter, name) {
  setParams({ [filter]: name }, { push: true });
}

export function Narrowing({ filter, name }) {
  if (!name) return html`<span class="muted">${named(name)}</span>`;
  return html`
    <button class="name-button clip" title="Only ${named(name)}" onClick=${() => narrow(filter, name)}>
      ${named(name)}
    </button>
  `;
}

export function Filters({ filters }) {
  const chip = ([filter, name]) => html`
    <${Button} icon=${icons.close} aria-label="Show every ${filter}" onClick=${() => narrow(filter, "")}>
      <span class="muted">${filter}</span><span class="clip chip">${named(name)}</span>
    <//>
  `;
  return Object.entries(filters)
    .filter(([, name]) => name)
    .map(chip);
}
