// How full each storage element is, and each quota.

import { legible, whole } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { Filter } from "../../ui/controls.js";
import { Empty, State } from "../../ui/states.js";
import { MOST_LISTED, useAnswer } from "./catalog.js";
import { FirstPage, Meter, size } from "./parts.js";

const NEARLY_FULL = 0.9;

const ELEMENTS = [
  { label: "Name", cell: (row) => html`<${Element} ...${row} />` },
  {
    label: "Fill",
    class: "use",
    cell: ({ bytes, capacity }) => html`<${Fill} bytes=${bytes} limit=${capacity} />`,
  },
  { label: "Copies", class: "number optional", cell: ({ files }) => whole(files) },
  { label: "State", class: "optional", cell: (row) => html`<${State} ...${stateOf(row)} />` },
];

const SHARES = [
  { label: "Account", cell: ({ account }) => legible(account) },
  {
    label: "At",
    cell: ({ rses, is_total }) => html`${rses} ${is_total && html`<span class="tag">in total</span>`}`,
  },
  { label: "Use", class: "use", cell: ({ bytes, quota }) => html`<${Fill} bytes=${bytes} limit=${quota} />` },
  { label: "Copies under rules", class: "number optional", cell: ({ files }) => whole(files) },
];

export function Storage({ status, params: { text = "" }, who }) {
  const elements = useAnswer("list_rses", {});
  const shares = useAnswer("list_usage", {});
  const attributesOf = ({ attributes }) => Object.entries(attributes).map((pair) => pair.join("="));
  const has = (...words) => words.join(" ").toLowerCase().includes(text.toLowerCase());
  const fill = ({ bytes, quota }) => (quota === null ? 0 : Number(bytes) / Math.max(1, Number(quota)));
  const figures = [
    ["Stored", size(status.bytes)],
    ["Copies", whole(status.copies)],
    ["Transfers to do", whole((status.transfers.QUEUED ?? 0) + (status.transfers.RUNNING ?? 0))],
    ["Stuck rules", whole(status.rules.STUCK ?? 0)],
  ];
  const noQuota = html`
    <${Empty} title=${text ? "No quota matches" : "No quotas"}>
      ${!text && (who.admin ? html`Give one with <code>rowtide data quota set</code>.` : "You need one from an admin to upload, or to add a rule.")}
    <//>
  `;
  return html`
    <div class="page-body">
      <dl class="figures">
        ${figures.map(
          ([title, value]) =>
            html`<div class="figure">
              <dt>${title}</dt>
              <dd class="figure-value unbroken">${value}</dd>
            </div>`,
        )}
      </dl>
      <${FirstPage}
        title="Storage elements"
        aside=${html`<${Filter} label="Filter" value=${text} onChange=${(text) => setParams({ text })} />`}
        from=${firstOf(elements, (rows) => rows.filter((row) => has(row.rse, ...attributesOf(row))))}
        columns=${ELEMENTS}
        keyOf=${({ rse }) => rse}
        none=${html`<${Empty} title="No storage element matches" />`}
        narrow="Filter them by name or attribute."
      />
      <${FirstPage}
        title="Quotas"
        from=${firstOf(shares, (rows) => rows.filter((row) => has(row.account, row.rses)).toSorted((one, other) => fill(other) - fill(one)))}
        columns=${SHARES}
        none=${noQuota}
        narrow="They are the fullest. Filter them by account or storage element."
      />
    </div>
  `;
}

function firstOf(loaded, choose) {
  const rows = loaded.data && choose(loaded.data);
  return { ...loaded, data: rows && { items: rows.slice(0, MOST_LISTED), more: rows.length > MOST_LISTED } };
}

function Element({ rse, type, url, attributes }) {
  const tags = [type.toLowerCase(), ...Object.entries(attributes).map((pair) => legible(pair.join("=")))];
  return html`
    <div class="entry">
      <div class="row wrap">
        <strong>${rse}</strong>${tags.map((tag) => html`<span class="tag">${tag}</span>`)}
      </div>
      ${url && html`<p class="muted small optional">${legible(url)}</p>`}
    </div>
  `;
}

function Fill({ bytes, limit }) {
  if (limit === null) return html`<p class="muted small">${size(bytes)}, with no limit</p>`;
  const tone = bytes >= limit ? "bad" : bytes >= NEARLY_FULL * Number(limit) ? "warning" : "busy";
  return html`<${Meter} part=${bytes} all=${limit} tone=${tone}>${size(bytes)} of ${size(limit)}<//>`;
}

function stateOf({ can_read, can_write, can_delete, resting_until, error }) {
  if (error || Date.parse(resting_until) > Date.now()) {
    return { state: "unreachable", tone: "bad", title: error };
  }
  const closed = [!can_read && "reading", !can_write && "writing", !can_delete && "deleting"].filter(Boolean);
  return closed.length
    ? { state: `no ${closed.join(" or ")}`, tone: "warning" }
    : { state: "open", tone: "good" };
}
