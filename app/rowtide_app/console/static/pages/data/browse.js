// Finds files and collections, and shows one.

import { capitalised, clipped, legible, whole } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { href, setParams } from "../../lib/route.js";
import { Filter, Select } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { Card, Facts, Listing, NOTHING, When } from "../../ui/layout.js";
import { Empty, Loaded, Notice } from "../../ui/states.js";
import { useAnswer, useFirst } from "./catalog.js";
import { Did, FirstPage, size, sizeColumn, stateColumn } from "./parts.js";
import { RULE_COLUMNS } from "./rules.js";

const SLOWLY = { every: 10_000 };
const TYPES = [
  ["", "Any type"],
  ["dataset", "Datasets"],
  ["container", "Containers"],
  ["file", "Files"],
];

const ENTRIES = [
  { label: "Name", cell: ({ did }) => html`<${Did} did=${did} />` },
  {
    label: "Type",
    class: "optional",
    cell: ({ type }) => html`<span class="tag">${type.toLowerCase()}</span>`,
  },
  stateColumn(),
  {
    label: "Files",
    class: "number optional",
    cell: ({ type, files }) => (type === "FILE" ? NOTHING : whole(files)),
  },
  sizeColumn,
  { label: "Made", class: "optional", cell: ({ created_at }) => html`<${When} time=${created_at} />` },
];

const REPLICAS = [
  { label: "File", cell: ({ did }) => html`<${Did} did=${did} />` },
  { label: "At", cell: ({ rse }) => rse },
  stateColumn(),
  { label: "Kept", class: "optional", cell: keptFor },
  { label: "Last read", class: "optional", cell: ({ accessed_at }) => html`<${When} time=${accessed_at} />` },
];

const METADATA = [
  { label: "Key", class: "unbroken", cell: ([key]) => key },
  { label: "Value", class: "rest", cell: ([, value]) => legible(value.$timestamp ?? String(value)) },
];

export function Browse({ params }) {
  return params.did ? html`<${Details} did=${params.did} />` : html`<${Search} ...${params} />`;
}

function Search({ name = "", where = "", type = "" }) {
  const conditions = [...where.split(","), type && `type=${type}`].filter((each) => each.trim());
  const found = useFirst("search", { pattern: patternOf(name.trim()), where: conditions }, {});
  const none = html`
    <${Empty} title=${name || conditions.length ? "Nothing matches" : "No files to see"} icon=${icons.files}>
      You see the scopes that you own or may read. <code>rowtide data upload</code> adds files.
    <//>
  `;
  return html`
    <div class="toolbar">
      <${Filter}
        class="grow"
        label="Name, or scope:name with * and ?"
        value=${name}
        onChange=${(name) => setParams({ name })}
      />
      <${Filter}
        class="grow"
        label="Metadata, as in run>=100, stream=muon"
        value=${where}
        onChange=${(where) => setParams({ where })}
      />
      <${Select} aria-label="Type" options=${TYPES} value=${type} onChange=${(type) => setParams({ type })} />
    </div>
    <div class="page-body">
      <${FirstPage}
        title="Files and collections"
        from=${found}
        columns=${ENTRIES}
        keyOf=${({ did }) => did}
        none=${none}
        narrow="Narrow the search to see others."
      />
    </div>
  `;
}

/** By its start, which the catalog finds without reading every name. */
function patternOf(name) {
  return `${name.includes(":") ? "" : "*:"}${name}${/[*?]/.test(name) ? "" : "*"}`;
}

function Details({ did }) {
  return html`
    <div class="page-body">
      <p><a href=${href("data", { tab: "browse" })}>All files and collections</a></p>
      <${Loaded} from=${useAnswer("show", { did }, SLOWLY)}
        >${(details) => html`<${Found} ...${details} />`}<//
      >
    </div>
  `;
}

function Found({ file, collection, metadata, parents, held_back }) {
  const { did, type = "FILE", account, bytes, events, created_at, expires_at } = file ?? collection;
  const rules = useFirst("list_rules", { did });
  const replicas = useFirst("list_replicas", { did }, file ? undefined : SLOWLY);
  const holders = parents
    .slice(0, 20)
    .map((each, place) => [place ? ", " : "", html`<${Did} did=${each} />`]);
  const facts = [
    ["Type", capitalised(type.toLowerCase())],
    ["State", file?.state.toLowerCase() ?? (collection.closed_at ? "closed" : "open")],
    ["Files", collection && whole(collection.files)],
    ["Size", html`<span title="${whole(bytes)} bytes">${size(bytes)}</span>`],
    ["Events", events > 0 && whole(events)],
    ["Account", legible(account)],
    ["Made", html`<${When} time=${created_at} />`],
    ["Ends", expires_at && html`<${When} time=${expires_at} />`],
    ["Adler-32", file && html`<code>${file.adler32}</code>`],
    ["MD5", file && html`<code>${file.md5}</code>`],
    [
      "In",
      parents.length > 0 && [
        holders,
        parents.length > holders.length && ` and ${whole(parents.length - holders.length)} more`,
      ],
    ],
  ];
  const pairs = Object.entries(metadata);
  return html`
    <div class="did-head">
      <h2>${did}</h2>
      <${Facts} facts=${facts} />
    </div>
    ${held_back && html`<${Notice}>${legible(held_back)}<//>`}
    ${pairs.length > 0 && html`<${Card} title="Metadata"><${Listing} label="Metadata" columns=${METADATA} rows=${pairs} /><//>`}
    <${FirstPage}
      title="Rules"
      from=${rules}
      columns=${RULE_COLUMNS}
      keyOf=${({ id }) => id}
      none=${html`<p class="padded muted">It has no rule of its own.</p>`}
    />
    ${collection && html`<${Content} did=${did} type=${type} />`}
    <${FirstPage}
      title="Replicas"
      from=${replicas}
      columns=${file ? REPLICAS.slice(1) : REPLICAS}
      keyOf=${({ did, rse }) => `${did} ${rse}`}
      none=${html`<p class="padded muted">There are none.</p>`}
      narrow="Open a file for its own."
    />
  `;
}

function Content({ did, type }) {
  return html`
    <${FirstPage}
      title=${type === "DATASET" ? "Files" : "Collections"}
      from=${useFirst("list_content", { did }, SLOWLY)}
      columns=${type === "DATASET" ? ENTRIES.filter(({ label }) => !["Type", "Files"].includes(label)) : ENTRIES}
      keyOf=${({ did }) => did}
      none=${html`<p class="padded muted">It is empty.</p>`}
      narrow=${html`<code>rowtide data list</code> gives them all.`}
    />
  `;
}

function keptFor({ locks, uploader, kept_as, error }) {
  if (error) return html`<span class="fault small">${clipped(legible(error), 300)}</span>`;
  if (locks) return locks === 1 ? "by a rule" : `by ${whole(locks)} rules`;
  if (uploader) return `as an upload of ${legible(uploader)}`;
  return kept_as ? `as the ${kept_as}` : "until space is needed";
}
