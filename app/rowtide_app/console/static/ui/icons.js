// Line icons on a 16 by 16 grid.

import { html } from "../lib/preact.js";

export const icons = {
  application: "M2.5 2.5h4.5v4.5H2.5zM9 2.5h4.5v4.5H9zM2.5 9h4.5v4.5H2.5zM9 9h4.5v4.5H9z",
  archive: "M2 3h12v3H2zM3 6v7h10V6M6.5 9h3",
  cache: "M9 1.5 3.5 9H8l-1 5.5L12.5 7H8z",
  check: "M3 8.5 6.5 12 13 4.5",
  close: "m4 4 8 8M12 4l-8 8",
  credits: "M2.5 4.5c0-2.7 11-2.7 11 0s-11 2.7-11 0v7c0 2.7 11 2.7 11 0v-7M2.5 8c0 2.7 11 2.7 11 0",
  download: "M8 2.5v8M4.5 7.5 8 11l3.5-3.5M3 13.5h10",
  files: "M2 3.5h4.5L8 5.5h6v7.5H2zM2 8h12",
  "foreign table": "M7 3H2v10h12V9M2 6.5h5M6.5 6.5V13M10 2h4v4M14 2 9.5 6.5",
  info: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 7.5V11M8 5v.1",
  keys: "M1.5 4h13v8h-13zM4.5 6.7h.1M8 6.7h.1M11.5 6.7h.1M5 9.5h6",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  metric: "M3 13V9M8 13V3M13 13V6",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  play: "M4.5 3v10l8-5z",
  plus: "M8 3v10M3 8h10",
  producer: "M8 8v.1M5.5 5.5q-2 2.5 0 5M10.5 5.5q2 2.5 0 5M3.4 3.4q-3.8 4.6 0 9.2M12.6 3.4q3.8 4.6 0 9.2",
  replica: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  sink: "M6 8h8.5M11.5 5l3 3-3 3M7 3H2v10h5",
  source: "M1.5 8H10M7 5l3 3-3 3M9 3h5v10H9",
  stop: "M4 4h8v8H4z",
  table: "M2 3h12v10H2zM2 6.5h12M6.5 6.5V13",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2v12M10 4v8M12 5.5v5",
  view: "m8 2 6 3.5L8 9 2 5.5zM2 10l6 3.5 6-3.5",
  warning: "M8 2.5 14.5 13.5h-13zM8 6.8v3M8 11.7v.1",
};

export function Icon({ path }) {
  return html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${path} /></svg>`;
}
