// Copies that are being made, and those that wait.

import { clipped, legible, whole } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { icons } from "../../ui/icons.js";
import { When } from "../../ui/layout.js";
import { Empty } from "../../ui/states.js";
import { useFirst } from "./catalog.js";
import { Did, FirstPage, Meter, size, sizeColumn, stateColumn } from "./parts.js";

const FILE = {
  label: "File",
  cell: ({ did, error }) => html`
    <div class="entry">
      <${Did} did=${did} />
      ${error && html`<p class="fault small">${clipped(legible(error), 300)}</p>`}
    </div>
  `,
};

const RUNNING = [
  FILE,
  { label: "From", class: "optional", cell: ({ source }) => source },
  { label: "To", cell: ({ rse }) => rse },
  {
    label: "Progress",
    class: "use",
    cell: ({ copied_bytes, bytes }) =>
      html`<${Meter} part=${copied_bytes} all=${bytes} tone="busy"
        >${size(copied_bytes)} of ${size(bytes)}<//
      >`,
  },
  { label: "Started", class: "optional", cell: ({ started_at }) => html`<${When} time=${started_at} />` },
];

const UNFINISHED = [
  FILE,
  { label: "To", cell: ({ rse }) => rse },
  stateColumn(({ state, error }) => (state === "QUEUED" && error ? "RETRYING" : state)),
  sizeColumn,
  { label: "Queued", class: "optional", cell: ({ queued_at }) => html`<${When} time=${queued_at} />` },
];

export function Transfers({ status: { transfers } }) {
  const running = useFirst("list_transfers", { running: true }, { every: 1000 });
  const unfinished = useFirst("list_transfers", {});
  const keyOf = ({ did, rse }) => `${did} ${rse}`;
  const narrow = html`<code>rowtide data transfer list</code> gives them all.`;
  const none = html`
    <${Empty} title="Nothing is waiting" icon=${icons.check}>
      A transfer is queued when a rule needs a copy that is not there.
    <//>
  `;
  return html`
    <div class="page-body">
      <${FirstPage}
        title="Running now"
        from=${running}
        columns=${RUNNING}
        keyOf=${keyOf}
        none=${html`<p class="padded muted">No copy is being made just now.</p>`}
        narrow=${narrow}
      />
      <${FirstPage}
        title="Queue"
        aside="${whole(transfers.QUEUED ?? 0)} waiting"
        from=${unfinished}
        columns=${UNFINISHED}
        keyOf=${keyOf}
        none=${none}
        narrow=${narrow}
      />
    </div>
  `;
}
