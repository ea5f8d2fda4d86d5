import { list } from "../../api/statements.js";
import { useDraft, useLoad } from "../../lib/hooks.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../../lib/preact.js";
import { href, setParams } from "../../lib/route.js";
import { isSubscribe, onlyReads } from "../../lib/sql.js";
import { Result } from "../../results/result.js";
import { useQuery } from "../../results/use-query.js";
import { Button, Choice } from "../../ui/controls.js";
import { icons } from "../../ui/icons.js";
import { Page } from "../../ui/layout.js";
import { SqlEditor } from "../../ui/sql-text.js";
import { Loaded, Notice } from "../../ui/states.js";
import { copy } from "../../ui/toasts.js";
import { KINDS, KIND_OPTIONS, KindsOfQuery } from "./kinds.js";
import { Database, Span, Tolerance, toleranceOf } from "./options.js";

export default {
  path: "sql",
  title: "SQL",
  key: "s",
  icon: "m2.5 4 4 4-4 4M8.5 12.5h5",
  Page: ({ params, visit }) => html`<${Sql} key=${visit} params=${params} />`,
};

function Sql({ params }) {
  const [arrivedWith] = useState(params.sql);
  // A link, a reload or Back runs only what cannot change anything.
  const [query, setQuery] = useState(() => (onlyReads(params.sql ?? "") ? queryOf(params) : null));
  const run = useQuery(query);
  const [sql, setSql] = useDraft(params.sql ?? "", keep);
  const databases = useLoad((signal) => list("SHOW DATABASES", signal), []);
  const form = useRef();
  const { kind } = queryOf({ ...params, sql });
  const { meaning } = KINDS.find((each) => each.kind === kind);
  useEffect(() => void (params.sql || form.current.querySelector("textarea").focus()), []);

  // What the SQL did to the databases, as by CREATE DATABASE or USE, shows in the form.
  useLayoutEffect(() => {
    if (run.state !== "done" || onlyReads(query.sql)) return;
    databases.reload();
    if (run.result.database !== (query.database ?? "main")) setParams({ database: run.result.database });
  }, [run.result]);

  /** The first edit after a run starts a new entry in the browser's history, so that Back finds that run. */
  function keep(sql) {
    setParams({ sql }, { push: sql !== params.sql && params.sql === query?.sql && Boolean(query) });
  }

  function submit(event) {
    event.preventDefault();
    // A second press must not abandon a statement that is under way, and send it again.
    if (!sql.trim() || (run.state === "running" && !onlyReads(query.sql))) return;
    keep(sql);
    setQuery(queryOf({ ...params, sql }));
  }

  /** A query on show is asked again, which is how the kinds are best compared. */
  function chooseKind(kind) {
    setParams({ kind });
    if (query?.sql === sql && onlyReads(sql)) setQuery(queryOf({ ...params, sql, kind }));
  }

  function onKeyDown(event) {
    if (event.target.closest("dialog")) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) submit(event);
    if (event.key === "Escape") run.stop?.();
  }

  // Listens on the window, so that the keys work wherever the focus is.
  useLayoutEffect(() => {
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  });

  const link = () => new URL(href("sql", { ...params, sql }), location.href).href;
  const isLive = kind === "continuous";
  const actions = html`
    ${!isLive && html`<a class="button quiet" href=${href("plans", { ...params, sql })}>Explain</a>`}
    <${Button} tone="quiet" onClick=${() => copy(link())}>Copy link<//>
  `;
  const since = html`<${Span}
    label="Since"
    name="since"
    params=${params}
    placeholder=${isLive ? "now" : "the start"}
  />`;
  return html`
    <${Page}
      fill
      title="SQL"
      about="In a ${kind} query, a table means ${meaning.toLowerCase()}."
      actions=${actions}
    >
      <form ref=${form} class="query" onSubmit=${submit}>
        <${SqlEditor}
          value=${sql}
          onInput=${setSql}
          placeholder="A query, or statements such as CREATE TABLE"
        />
        <div class="row wrap">
          <${Choice} label="Kind of query" options=${KIND_OPTIONS} value=${kind} onChange=${chooseKind} />
          ${kind !== "static" && since} ${!isLive && html`<${Tolerance} params=${params} />`}
          <${Database} databases=${databases.data} params=${params} />
          <div class="row push">
            ${run.stop && html`<${Button} icon=${icons.stop} onClick=${run.stop}>Stop<//>`}
            <${Button} type="submit" tone="primary" icon=${icons.play} aria-keyshortcuts="Control+Enter">
              Run<kbd aria-hidden="true">Ctrl Enter</kbd>
            <//>
          </div>
        </div>
      </form>
      ${query ? html`<${Result} run=${run} params=${params} />` : html`<${Start} waiting=${arrivedWith} />`}
    <//>
  `;
}

function queryOf({ sql = "", kind, since, database, ...others }) {
  const asked = KINDS.some((each) => each.kind === kind) ? kind : "latest";
  const query = { sql, kind: isSubscribe(sql) ? "continuous" : asked, database, ...toleranceOf(others) };
  return query.kind === "static" ? query : { ...query, since: since?.trim() || undefined };
}

function Start({ waiting }) {
  const activity = useLoad((signal) => list("SHOW ACTIVITY", signal), []);
  return html`
    <div class="page-body">
      ${
        waiting &&
        html`<${Notice} tone="warning">
          This SQL has not been run, since it may change something. Read it first.
        <//>`
      }
      <h2>Three ways to ask</h2>
      <${Loaded} from=${activity}>${(tables) => html`<${KindsOfQuery} tables=${tables} />`}<//>
    </div>
  `;
}
