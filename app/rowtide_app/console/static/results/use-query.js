// Runs a query of any kind for as long as its component is on the page.

import { execute } from "../api/statements.js";
import { subscribe } from "../api/subscriptions.js";
import { useTask } from "../lib/hooks.js";
import { useRef, useState } from "../lib/preact.js";
import { isStatement, onlyReads } from "../lib/sql.js";
import { paced } from "../lib/waiting.js";
import { LiveRows } from "./live-rows.js";

const ENDED = ["done", "failed", "stopped"];

/**
 * `query` has `sql` and `kind`, and perhaps `database` and the API's other fields. Each new object runs once.
 * Gives `state`, `result`, `warnings`, `error`, `milliseconds`, and `stop` while there is something to stop.
 */
export function useQuery(query) {
  const [progress, setProgress] = useState({});
  const stopping = useRef();

  useTask(
    (left) => {
      if (!query) return;
      stopping.current = new AbortController();
      const signal = AbortSignal.any([left, stopping.current.signal]);
      const report = (news) => left.aborted || setProgress((last) => ({ ...last, ...news }));
      setProgress(begun(query));
      stopping.current.signal.addEventListener("abort", () => report({ state: "stopped" }));
      (query.kind === "continuous" ? follow : runOnce)(query, report, signal);
    },
    [query],
  );

  const current = progress.query === query ? progress : begun(query);
  const active = query && !ENDED.includes(current.state);
  return { ...current, stop: active ? () => stopping.current?.abort() : null };
}

function begun(query) {
  return query ? { query, state: query.kind === "continuous" ? "connecting" : "running" } : {};
}

async function runOnce({ sql, ...options }, report, signal) {
  const began = performance.now();
  try {
    const result = await execute(sql, { ...options, signal });
    report({ state: "done", result, warnings: result.warnings, milliseconds: performance.now() - began });
  } catch (error) {
    if (error.kind === "Unreachable" && !onlyReads(sql)) error.message += " The SQL may have run even so.";
    if (!signal.aborted) report({ state: "failed", error });
  }
}

function follow({ sql, parameters, since, database }, report, signal) {
  if (isStatement(sql)) {
    const error = new Error("Only a query can be continuous. Choose Latest to run this statement.");
    return report({ state: "failed", error });
  }
  const rows = new LiveRows();
  const paint = paced(() => report({ result: rows.result() }));
  function onChange(op, data, size) {
    rows.apply(op, data, size);
    paint();
  }
  subscribe({ sql, parameters, since, database }, { onChange, onStatus: report, signal });
}
