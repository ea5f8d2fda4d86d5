import { requestJson } from "../../api/http.js";
import { counted } from "../../lib/format.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/preact.js";
import { Tabs } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { Page } from "../../ui/layout.js";
import { NewButton } from "../../ui/statement-dialog.js";
import { Empty, Loaded, Notice } from "../../ui/states.js";
import { Browse } from "./browse.js";
import { REFRESH_MS, ask } from "./catalog.js";
import { NewRule } from "./new-rule.js";
import { Rules } from "./rules.js";
import { Storage } from "./storage.js";
import { Transfers } from "./transfers.js";

const TABS = [
  { id: "storage", label: "Storage", View: Storage },
  { id: "rules", label: "Rules", View: Rules },
  { id: "transfers", label: "Transfers", View: Transfers },
  { id: "browse", label: "Browse", View: Browse },
];

export default { path: "data", title: "Data", key: "d", icon: icons.files, Page: Data };

function Data({ params, who }) {
  const status = useLoad(statusIfAny, [], { every: REFRESH_MS });
  const did = params.tab === "browse" && params.did;
  const actions =
    status.data?.rses > 0 && html`<${NewButton} what="rule" dialog=${html`<${NewRule} did=${did} />`} />`;
  const views = (status) => html`
    <${Standstill} ...${status} />
    ${status.lost_files > 0 && html`<${Lost} count=${status.lost_files} />`}
    <${Tabs} tabs=${TABS} params=${params} who=${who} status=${status} />
  `;
  return html`
    <${Page} fill title="Data" about="Files, and the rules that keep their copies." actions=${actions}>
      <${Loaded} from=${status}
        >${(status) => (status?.rses ? views(status) : html`<${None} who=${who} />`)}<//
      >
    <//>
  `;
}

async function statusIfAny(signal) {
  const { has_catalog } = await requestJson("data", { signal });
  return has_catalog ? ask("status", {}, signal) : null;
}

function Standstill({ is_paused, has_worker, failure }) {
  const why = is_paused
    ? html`Data management is paused, so nothing moves. An admin ends that with
        <code>rowtide data resume</code>.`
    : failure || (!has_worker && "No worker is running, so nothing moves.");
  return why && html`<div class="notices"><${Notice} tone="warning" role="status">${why}<//></div>`;
}

function Lost({ count }) {
  const text = `No good copy is left of ${counted(count, "file")}.`;
  return html`<div class="notices"><${Notice} tone="bad" role="status">${text}<//></div>`;
}

function None({ who }) {
  const steps = [
    "rowtide data rse add DISK1 --store-url /srv/stores/disk1",
    "rowtide data scope add run1",
    "rowtide data upload --rse DISK1 --scope run1 --dataset raw FILE...",
  ];
  return html`
    <${Empty} title="No files are managed here yet" icon=${icons.files}>
      <p>
        Say how many copies of a dataset to keep, and where, and Rowtide makes it so.
        ${who.admin ? " Begin with a place to keep them:" : " An admin must first add a storage element."}
      </p>
      ${who.admin && html`<pre class="statement sql first-steps">${steps.join("\n")}</pre>`}
    <//>
  `;
}
