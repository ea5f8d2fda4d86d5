// What goes with a query besides its SQL. Each is one of the page's parameters.

import { html } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { Field, Select } from "../../ui/controls.js";

/** As the API takes them. */
export function toleranceOf({ max_staleness, allow_partial }) {
  return { max_staleness: max_staleness?.trim() || undefined, allow_partial: Boolean(allow_partial) };
}

export function Span({ label, name, params, ...props }) {
  return html`
    <${Field} label=${label} inline>
      <input
        list="spans-${name}"
        value=${params[name] ?? ""}
        onInput=${(event) => setParams({ [name]: event.target.value })}
        ...${props}
      />
    <//>
    <datalist id="spans-${name}">
      ${["1m", "10m", "1h", "1d"].map((span) => html`<option value=${span} />`)}
    </datalist>
  `;
}

/** How stale and how incomplete the rows of foreign tables may be. */
export function Tolerance({ params }) {
  return html`
    <${Span}
      label="Max staleness"
      name="max_staleness"
      params=${params}
      placeholder="none"
      title="How far behind a copy that answers may be"
    />
    <label class="check" title="Warn of a source that is down, and do without it">
      <input
        type="checkbox"
        checked=${Boolean(params.allow_partial)}
        onChange=${(event) => setParams({ allow_partial: event.target.checked ? "yes" : "" })}
      />Allow partial
    </label>
  `;
}

/** `databases` are rows of SHOW DATABASES. */
export function Database({ databases = [], params }) {
  return html`
    <${Field} label="Database" inline>
      <${Select}
        options=${[...new Set(["main", ...databases.map(({ name }) => name)])]}
        value=${params.database ?? "main"}
        onChange=${(database) => setParams({ database })}
      />
    <//>
  `;
}
