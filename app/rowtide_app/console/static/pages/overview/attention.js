// What someone should look at, each with a link to where.

import { capitalised, clipped, counted } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { href } from "../../lib/route.js";
import { Icon, icons } from "../../ui/icons.js";
import { Card } from "../../ui/layout.js";
import { Empty, isTrouble, toneOf } from "../../ui/states.js";
import { hasSuspense } from "../tables/parts.js";

export function Attention({ tables, nodes, workers, who }) {
  const items = [
    ...(workers.length ? [] : [NO_WORKER]),
    ...nodes.filter(isWorrying).map(aboutNode),
    ...tables.filter((table) => hasSuspense(table, who)).map(aboutSuspense),
  ];
  const item = ({ tone, title, detail, link }) => html`
    <li>
      <a class=${tone} href=${link}>
        <${Icon} path=${icons.warning} />
        <span><strong>${title}</strong><span class="muted">${detail}</span></span>
      </a>
    </li>
  `;
  const assurance = who.admin
    ? "No view, source or sink has failed, and no tuple is in suspense."
    : "That is, as far as your grants show.";
  return html`
    <${Card} title="Needs attention" aside=${items.length || ""}>
      ${
        items.length
          ? html`<ul class="attention">
              ${items.map(item)}
            </ul>`
          : html`<${Empty} title="All is well" icon=${icons.check}> ${assurance} <//>`
      }
    <//>
  `;
}

const NO_WORKER = {
  tone: "warning",
  title: "No worker is running",
  detail: "Views, sources and sinks stand still until rowtide worker runs.",
  link: href("lineage"),
};

/** The lack of a worker is said once, and not for each thing that needs one. */
function isWorrying({ state }) {
  return state === "paused" || (isTrouble(state) && state !== "no worker");
}

function aboutNode({ id, kind, name, state, error }) {
  return {
    tone: toneOf(state),
    title: `${capitalised(kind)} ${name}: ${state}`,
    detail: error && clipped(error, 200),
    link: href("lineage", { node: id }),
  };
}

function aboutSuspense({ name, suspended }) {
  return {
    tone: "warning",
    title: suspended === null ? "Uncounted tuples in suspense" : `${counted(suspended, "tuple")} in suspense`,
    detail: `${name} could not use ${suspended === 1 ? "it" : "them"}.`,
    link: href("suspense", { table: name }),
  };
}
