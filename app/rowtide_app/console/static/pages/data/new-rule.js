import { clipped } from "../../lib/format.js";
import { useDraft } from "../../lib/hooks.js";
import { html, useState } from "../../lib/preact.js";
import { href } from "../../lib/route.js";
import { Field, Select } from "../../ui/controls.js";
import { FormDialog } from "../../ui/dialog.js";
import { useForm } from "../../ui/statement-dialog.js";
import { toast } from "../../ui/toasts.js";
import { ask, useAnswer } from "./catalog.js";

const GROUPINGS = [
  ["DATASET", "Each dataset's files"],
  ["ALL", "All the files"],
  ["NONE", "Nothing: spread the files"],
];

export function NewRule({ did }) {
  const [form, set] = useForm({
    did: did || "",
    copies: "2",
    grouping: "DATASET",
    lifetime: "",
    comment: "",
  });
  const [rested, setRested] = useState("*");
  const [rses, setRses] = useDraft(rested, setRested);
  const { data, error } = useAnswer("list_rses", { expression: rested.trim() }, {});
  const matching = data && `Matches ${clipped(data.map(({ rse }) => rse).join(", "), 200)}.`;

  async function add() {
    const terms = { did: form.did.trim(), lifetime: form.lifetime.trim(), copies: Number(form.copies) };
    const rule = await ask("add_rule", { ...form, ...terms, rses: rses.trim() });
    toast(`The rule on ${rule.did} is added.`);
    location.hash = href("data", { tab: "browse", did: rule.did });
  }

  return html`
    <${FormDialog} title="New rule" verb="Add" onSubmit=${add}>
      <${Field} label="File or collection">
        <input
          required
          placeholder="scope:name"
          spellcheck=${false}
          value=${form.did}
          onInput=${set("did")}
        />
      <//>
      <${Field} label="Copies">
        <input required type="number" min="1" max="1000" value=${form.copies} onInput=${set("copies")} />
      <//>
      <${Field} label="Storage elements" hint=${error?.message ?? matching ?? "…"}>
        <input
          required
          placeholder="tier=1&cloud=UK"
          spellcheck=${false}
          value=${rses}
          onInput=${(event) => setRses(event.target.value)}
        />
      <//>
      <${Field} label="Keep together">
        <${Select} options=${GROUPINGS} value=${form.grouping} onChange=${set("grouping")} />
      <//>
      <${Field} label="Lifetime">
        <input placeholder="For ever, or such as 30d" value=${form.lifetime} onInput=${set("lifetime")} />
      <//>
      <${Field} label="Comment"><input value=${form.comment} onInput=${set("comment")} /><//>
    <//>
  `;
}
