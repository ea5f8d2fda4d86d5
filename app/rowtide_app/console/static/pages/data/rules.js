// Rules, how far each has got, and why.

import { capitalised, clipped, counted, legible, whole } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { setParams } from "../../lib/route.js";
import { Button, Choice } from "../../ui/controls.js";
import { Dialog, showDialog } from "../../ui/dialog.js";
import { icons } from "../../ui/icons.js";
import { Facts, When, actionsColumn } from "../../ui/layout.js";
import { Empty, Loaded } from "../../ui/states.js";
import { useAnswer, useFirst } from "./catalog.js";
import { Did, FirstPage, Meter, stateColumn, toneOf } from "./parts.js";

const STATES = ["STUCK", "REPLICATING", "SUSPENDED", "OK"];

export const RULE_COLUMNS = [
  { label: "Rule", cell: (rule) => html`<${Terms} ...${rule} />` },
  { label: "Progress", class: "use optional", cell: (rule) => html`<${Progress} ...${rule} />` },
  stateColumn(),
  { label: "Account", class: "optional", cell: ({ account }) => legible(account) },
  { label: "Ends", class: "optional", cell: ({ expires_at }) => html`<${When} time=${expires_at} />` },
  actionsColumn(({ id, did }) => html`<${Button} tone="quiet" onClick=${() => explain(id, did)}>Explain<//>`),
];

export const explain = (id, did) => showDialog(html`<${Explanation} id=${id} did=${did} />`);

export function Rules({ status, params: { state = "" } }) {
  const rules = useFirst("list_rules", { state });
  const label = (each) => (each === "OK" ? each : capitalised(each.toLowerCase()));
  const options = [
    ["", "All"],
    ...STATES.map((each) => [each, `${label(each)} ${whole(status.rules[each] ?? 0)}`]),
  ];
  const none = state
    ? html`<${Empty} title="No rule is in that state" />`
    : html`<${Empty} title="No rules yet" icon=${icons.replica}>
        A rule keeps so many copies of a file or a dataset, at the storage elements that you choose.
      <//>`;
  return html`
    <div class="toolbar states">
      <${Choice}
        label="State"
        options=${options}
        value=${state}
        onChange=${(state) => setParams({ state })}
      />
    </div>
    <div class="page-body">
      <${FirstPage}
        title="Rules"
        from=${rules}
        columns=${RULE_COLUMNS}
        keyOf=${({ id }) => id}
        none=${none}
        narrow="Choose a state, or browse to a dataset for its own."
      />
    </div>
  `;
}

function Terms({ did, copies, rses, state, error, is_incomplete }) {
  return html`
    <div class="entry">
      <${Did} did=${did} />
      <p class="muted small">${counted(copies, "copy", "copies")} at <code>${rses}</code></p>
      ${is_incomplete && html`<p class="fault small">The collection is incomplete.</p>`}
      ${error && state !== "OK" && html`<p class="fault small">${clipped(legible(error), 300)}</p>`}
    </div>
  `;
}

function Progress({
  state,
  copies,
  locks_ok,
  locks_replicating,
  locks_stuck,
  files_pending,
  files_unplaced,
}) {
  const all = locks_ok + locks_replicating + locks_stuck + copies * files_unplaced;
  const pending = files_pending ? `, and ${counted(files_pending, "file")} to look at` : "";
  return html`
    <${Meter} part=${locks_ok} all=${all + copies * files_pending} tone=${toneOf(state)}>
      ${all || pending ? `${whole(locks_ok)} of ${counted(all, "copy", "copies")}${pending}` : "No files yet"}
    <//>
  `;
}

function Explanation({ id, did }) {
  const told = ({ rule, sentences }) => html`
    <div class="stack explanation">
      <div><${Progress} ...${rule} /></div>
      ${sentences.map((sentence) => html`<p>${legible(sentence)}</p>`)}
      <${Facts}
        facts=${[
          ["Id", html`<code>${id}</code>`],
          ["Keeps", `${counted(rule.copies, "copy", "copies")} at ${rule.rses}`],
          ["Made", html`<${When} time=${rule.created_at} />`],
          ["Subscription", rule.subscription && legible(rule.subscription)],
          ["Comment", rule.comment && legible(rule.comment)],
        ]}
      />
    </div>
  `;
  return html`
    <${Dialog} title="The rule on ${did}" wide>
      <${Loaded} from=${useAnswer("explain_rule", { id })}>${told}<//>
    <//>
  `;
}
