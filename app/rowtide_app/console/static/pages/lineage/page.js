import { list } from "../../api/statements.js";
import { whole } from "../../lib/format.js";
import { useLoad, useReveal } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { href, setParams } from "../../lib/route.js";
import { Filter, IconButton } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { Facts, Page } from "../../ui/layout.js";
import { Empty, Loaded, Notice, State } from "../../ui/states.js";
import { NoTables } from "../tables/parts.js";
import { Graph, Node } from "./graph.js";

const ICON = "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8H8M10.5 4H8v8h2.5";

export default { path: "lineage", title: "Lineage", key: "l", icon: ICON, Page: Lineage };

function Lineage({ params, who }) {
  const lineage = useLoad((signal) => list("SHOW LINEAGE", signal), [], { every: 2000 });
  const onFilter = (filter) => setParams({ filter });
  return html`
    <${Page}
      fill
      title="Lineage"
      about="Where tuples come from, where they go, and how far behind each step is."
      actions=${html`<${Filter} label="Filter by name" value=${params.filter} onChange=${onFilter} />`}
    >
      <${Loaded} from=${lineage}>
        ${(nodes) =>
          nodes.length
            ? html`<${Flows} nodes=${nodes} selected=${params.node} filter=${params.filter} who=${who} />`
            : html`<${NoTables} who=${who} />`}
      <//>
    <//>
  `;
}

/** The nodes whose names hold `text`, with all that they come from and all that they feed. */
function around(nodes, text) {
  const links = nodes.flatMap(({ id, reads }) => reads.map((read) => ({ from: read, to: id })));
  const matching = nodes.filter(({ name }) => name.toLowerCase().includes(text.toLowerCase()));
  function reach(near, far) {
    const linksAt = Map.groupBy(links, (link) => link[near]);
    const reached = new Set(matching.map(({ id }) => id));
    for (const id of reached) for (const link of linksAt.get(id) ?? []) reached.add(link[far]);
    return reached;
  }
  const kept = reach("from", "to").union(reach("to", "from"));
  return nodes
    .filter(({ id }) => kept.has(id))
    .map((node) => ({ ...node, reads: node.reads.filter((id) => kept.has(id)) }));
}

function Flows({ nodes, selected, filter = "", who }) {
  const shown = around(nodes, filter);
  const read = new Set(shown.flatMap(({ reads }) => reads));
  const { joined, alone } = Object.groupBy(shown, ({ id, reads }) =>
    reads.length || read.has(id) ? "joined" : "alone",
  );
  const chosen = nodes.find(({ id }) => id === selected);
  const canvas = useReveal("[aria-pressed=true]", selected);
  const choosing = { selected, onSelect: (node) => setParams({ node }) };
  if (!shown.length) return html`<${Empty} title="No name has that in it" icon=${ICON} />`;
  return html`
    <div class="page-body canvas" ref=${canvas}>
      ${
        joined
          ? html`<${Graph} nodes=${joined} ...${choosing} />`
          : html`
              <${Empty}
                title=${who.admin ? "Nothing reads these tables yet" : "Your grants show no flows"}
                icon=${ICON}
              >
                Materialized views, sources, sinks, archives, metrics, applications and foreign tables'
                producers are drawn here.
              <//>
            `
      }
      ${
        alone &&
        html`
          <h2 class="muted">Standing alone</h2>
          <div class="loose-nodes">
            ${alone.map((node) => html`<${Node} key=${node.id} node=${node} ...${choosing} />`)}
          </div>
        `
      }
    </div>
    ${chosen && html`<${Details} node=${chosen} nodes=${nodes} />`}
  `;
}

function Details({ node, nodes }) {
  const names = (some) => some.map(({ name }) => name).join(", ") || null;
  const facts = [
    ["Lag", node.lag !== null && `${whole(node.lag)} ${node.lag_unit ?? ""}`],
    ["Reads", names(nodes.filter(({ id }) => node.reads.includes(id)))],
    ["Read by", names(nodes.filter(({ reads }) => reads.includes(node.id)))],
  ];
  return html`
    <section class="detail-head drawer" aria-label="Details">
      <div class="row wrap">
        <h2>${node.name}</h2>
        <span class="tag">${node.kind}</span>
        <${State} state=${node.state} />
        <div class="row push">
          ${
            ["table", "view", "foreign table"].includes(node.kind) &&
            html`<a class="button" href=${href("tables", { name: node.name })}>Open</a>`
          }
          <${IconButton} label="Close" icon=${icons.close} onClick=${() => setParams({ node: "" })} />
        </div>
      </div>
      <${Facts} facts=${facts} />
      ${node.error && html`<${Notice} tone="bad">${node.error}<//>`}
    </section>
  `;
}
