import { list } from "../../api/statements.js";
import { useDraft, useLoad } from "../../lib/hooks.js";
import { html, useState } from "../../lib/preact.js";
import { href, setParams } from "../../lib/route.js";
import { onlyReads } from "../../lib/sql.js";
import { useQuery } from "../../results/use-query.js";
import { Button, Choice } from "../../ui/controls.js";
import { Page } from "../../ui/layout.js";
import { SqlEditor } from "../../ui/sql-text.js";
import { Empty, Loading, Notice, Problem } from "../../ui/states.js";
import { KIND_OPTIONS } from "../sql/kinds.js";
import { Database, Tolerance, toleranceOf } from "../sql/options.js";
import { Plan } from "./plan.js";

const ICON = "M1.5 8H5l3-4.5h6.5M5 8l3 4.5h3M12.5 1.5l2 2-2 2";

export default {
  path: "plans",
  title: "Plans",
  key: "e",
  icon: ICON,
  Page: ({ params, visit }) => html`<${Plans} key=${visit} params=${params} />`,
};

const KINDS = KIND_OPTIONS.filter(([kind]) => kind !== "continuous");

function Plans({ params }) {
  const [query, setQuery] = useState(() => queryOf(params));
  // Any statement after a semicolon would be run, and not explained.
  const isRefused = query && !onlyReads(query.sql);
  const run = useQuery(isRefused ? null : query);
  const [sql, setSql] = useDraft(params.sql ?? "", (sql) => setParams({ sql }));
  const databases = useLoad((signal) => list("SHOW DATABASES", signal), []);

  function submit(event) {
    event.preventDefault();
    setParams({ sql });
    setQuery(queryOf({ ...params, sql }));
  }

  function onKeyDown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) submit(event);
  }

  const open = html`<a class="button quiet" href=${href("sql", { ...params, sql })}>Run in SQL</a>`;
  return html`
    <${Page} fill title="Plans" about="Who would answer a query, who would not, and why." actions=${open}>
      <form class="query" onSubmit=${submit} onKeyDown=${onKeyDown}>
        <${SqlEditor} value=${sql} onInput=${setSql} placeholder="A SELECT, which is not run" />
        <div class="row wrap">
          <${Choice}
            label="Kind of query"
            options=${KINDS}
            value=${kindOf(params)}
            onChange=${(kind) => setParams({ kind })}
          />
          <${Tolerance} params=${params} />
          <${Database} databases=${databases.data} params=${params} />
          <${Button} type="submit" tone="primary push" aria-keyshortcuts="Control+Enter">
            Explain<kbd aria-hidden="true">Ctrl Enter</kbd>
          <//>
        </div>
      </form>
      <div class="page-body">${isRefused ? html`<${OnlyQueries} />` : html`<${Outcome} ...${run} />`}</div>
    <//>
  `;
}

function kindOf({ kind }) {
  return KINDS.some(([each]) => each === kind) ? kind : "latest";
}

function queryOf(params) {
  if (!params.sql?.trim()) return null;
  const sql = `EXPLAIN ${params.sql.replace(/^\s*explain\s/i, "")}`;
  return { sql, kind: kindOf(params), database: params.database, ...toleranceOf(params) };
}

function Outcome({ state, result, error }) {
  if (error) return html`<${Problem} error=${error} />`;
  if (result)
    return result.columns.includes("chosen") ? html`<${Plan} ...${result} />` : html`<${OnlyQueries} />`;
  if (state) return html`<${Loading} what="Planning" />`;
  return html`
    <${Empty} title="Write a query to see its plan" icon=${ICON}>
      For each table, it shows which producer, copy or archive would answer, and what that would be asked.
    <//>
  `;
}

function OnlyQueries() {
  return html`<${Notice} tone="warning" role="alert">Write one SELECT, with no semicolon inside it.<//>`;
}
