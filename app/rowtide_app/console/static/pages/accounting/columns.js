// Stacked columns along time. The legend has the figures of the column that is pointed at, or else of them all.

import { compact } from "../../lib/format.js";
import { useSize } from "../../lib/hooks.js";
import { html, useState } from "../../lib/preact.js";
import { figure, named } from "./reports.js";

export const MOST_SERIES = 7;
const ROOM_FOR_A_LABEL = 96;

/** Those past the last colour share the grey of "others". */
export const colourOf = (place) => `var(--series-${Math.min(place, MOST_SERIES) + 1})`;

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** A point is `{at, name, value}`. Those whose names are not among `names` are added together. */
export function Columns({ buckets, points, names }) {
  const [box, { width }] = useSize();
  const [pointed, setPointed] = useState();
  const labels = [
    ...names.map(named),
    ...(points.some(({ name }) => !names.includes(name)) ? ["others"] : []),
  ];
  const stacks = new Map(buckets.map((bucket) => [bucket, labels.map(() => 0)]));
  for (const { at, name, value } of points) {
    if (stacks.has(at)) stacks.get(at)[names.includes(name) ? names.indexOf(name) : names.length] += value;
  }
  const ticks = ticksUpTo(Math.max(...stacks.values().map(sum)));
  const every = Math.ceil((buckets.length * ROOM_FOR_A_LABEL) / (width || 1));
  const margin = Math.floor((Math.min(every, buckets.length) - 1) / 2);
  const shown =
    stacks.get(pointed) ?? labels.map((_, place) => sum([...stacks.values()].map((each) => each[place])));
  const whole = buckets.length > 1 ? `${buckets[0]} to ${buckets.at(-1)}` : buckets[0];

  const part = (value, place) =>
    value > 0 && html`<span style=${{ "--share": value / ticks.at(-1), "--colour": colourOf(place) }} />`;
  const column = (bucket, place) => html`
    <div
      key=${bucket}
      class="column"
      role="img"
      aria-label="${bucket}: ${figure(sum(stacks.get(bucket)))}"
      onPointerEnter=${() => setPointed(bucket)}
    >
      ${stacks.get(bucket).map(part)}
      ${place % every === margin && place + margin < buckets.length && html`<time>${bucket}</time>`}
    </div>
  `;
  const entry = (label, place) => html`
    <li style=${{ "--colour": colourOf(place) }}>
      <span class="clip">${label}</span><span class="number">${figure(shown[place])}</span>
    </li>
  `;
  return html`
    <div class="timeline">
      <div class="plot">
        <div class="ticks" aria-hidden="true">
          ${ticks.map((tick) => html`<p><span>${compact(tick)}</span></p>`)}
        </div>
        <div class="columns" ref=${box} onPointerLeave=${() => setPointed()}>${buckets.map(column)}</div>
      </div>
      <div class="legend">
        <p class="muted small">${stacks.has(pointed) ? pointed : whole}</p>
        <ul aria-label="Legend">
          ${labels.map(entry)}
        </ul>
      </div>
    </div>
  `;
}

/** Round numbers, from zero to the first that is no less. */
function ticksUpTo(highest) {
  const rough = (highest || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => each >= rough);
  return Array.from({ length: Math.ceil((highest || 1) / step) + 1 }, (_, place) => place * step);
}
