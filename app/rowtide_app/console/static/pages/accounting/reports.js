// The server's reports, which have only the rows that the account may see.

import { overNetwork, request, requestJson } from "../../api/http.js";
import { legible } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { save } from "../../results/export.js";
import { Button } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { NOTHING } from "../../ui/layout.js";
import { toast } from "../../ui/toasts.js";

export const REFRESH_MS = 5000;

const LARGE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** Gives `{rows, warnings}`. A parameter that is a list is repeated, and an empty one is left out. */
export function report(name, parameters, signal) {
  return requestJson(pathOf(name, parameters), { headers: { Accept: "application/json" }, signal });
}

export function ExportButton({ name, parameters }) {
  async function download() {
    const response = await request(pathOf(name, parameters), { headers: { Accept: "text/csv" } });
    save(await overNetwork(response.blob()), `-${name}.csv`);
  }
  const start = () => download().catch((error) => toast(`The export failed. ${error.message}`, "bad"));
  return html`<${Button} tone="quiet" icon=${icons.download} aria-label="Export CSV" onClick=${start}
    >CSV<//
  >`;
}

/** Rounded for reading. The export has every digit. */
export function figure(value) {
  return value == null ? NOTHING : (Math.abs(value) < 100 ? SMALL : LARGE).format(value);
}

export const named = (name) => (name ? legible(name) : "(none)");

export const total = (rows, column) => rows.reduce((sum, row) => sum + Number(row[column]), 0);

export function Figures({ figures }) {
  return html`
    <dl class="figures">
      ${figures.map(
        ([title, value]) => html`
          <div class="figure">
            <dt>${title}</dt>
            <dd class="figure-value">${figure(value)}</dd>
          </div>
        `,
      )}
    </dl>
  `;
}

function pathOf(name, parameters) {
  const pairs = Object.entries(parameters).flatMap(([key, value]) =>
    [value].flat().map((each) => [key, each]),
  );
  return `accounting/reports/${name}?${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}
