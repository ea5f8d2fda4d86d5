// What the views of the page share.

import { compact } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { href } from "../../lib/route.js";
import { Card, Listing } from "../../ui/layout.js";
import { Loaded, State } from "../../ui/states.js";
import { MOST_LISTED } from "./catalog.js";

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TONES = {
  good: ["OK", "AVAILABLE"],
  busy: ["REPLICATING", "COPYING", "RUNNING", "OPEN"],
  warning: ["SUSPENDED", "UNAVAILABLE", "RETRYING"],
  bad: ["STUCK", "BAD", "LOST"],
};

export function size(bytes) {
  const power = Math.max(
    0,
    UNITS.findLastIndex((_, each) => Number(bytes) >= 999.5 * 1024 ** (each - 1)),
  );
  return `${compact(Number(bytes) / 1024 ** power)} ${UNITS[power]}`;
}

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";

export const stateColumn = (stateOf = ({ state }) => state) => ({
  label: "State",
  cell: (row) =>
    html`<${State} state=${stateOf(row).toLowerCase().replace("_", " ")} tone=${toneOf(stateOf(row))} />`,
});

export const sizeColumn = {
  label: "Size",
  class: "number unbroken optional",
  cell: ({ bytes }) => size(bytes),
};

export function Did({ did }) {
  return html`<a class="did" href=${href("data", { tab: "browse", did })}>${did}</a>`;
}

/** Its children say the same in words. */
export function Meter({ part, all, tone, children }) {
  const style = { "--spent": all > 0 ? Math.min(1, Number(part) / Number(all)) : 0 };
  return html`
    <div class="meter ${tone}" style=${style} aria-hidden="true"><span class="spent" /></div>
    <p class="muted small">${children}</p>
  `;
}

/** A card with what `useFirst` gave. `narrow` says how to get at the rest. */
export function FirstPage({ title, aside, from, columns, keyOf, none, narrow }) {
  const listing = ({ items, more }) => html`
    <${Listing} label=${title} columns=${columns} rows=${items} keyOf=${keyOf} />
    ${more && html`<p class="more muted small">Only the first ${MOST_LISTED} are shown. ${narrow}</p>`}
  `;
  return html`
    <${Card} title=${title} aside=${aside}>
      <${Loaded} from=${from}>${(page) => (page.items.length ? listing(page) : none)}<//>
    <//>
  `;
}
