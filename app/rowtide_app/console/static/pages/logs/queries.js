// The subscriptions behind the log viewer. What the user types goes only into their parameters.

export const LEVELS = ["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"];

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;
export const SPANS = [
  ["1m", "Last minute", MINUTE],
  ["15m", "Last 15 minutes", 15 * MINUTE],
  ["1h", "Last hour", 60 * MINUTE],
  ["1d", "Last day", DAY],
  ["7d", "Last week", 7 * DAY],
  ["30d", "Last 30 days", 30 * DAY],
];

const SOURCES = [
  {
    table: "monitor.logs",
    columns:
      "logged_at AS time, level, job_id, message AS text, exception, logger, host, process, owner, extra",
    searched: "concat(message, ' ', exception)",
  },
  {
    table: "monitor.job_output",
    columns: "written_at AS time, stream AS level, job_id, text, line, run_id, owner",
    searched: "text",
  },
];

/** `level` is a least level of log records, or `output` or `stderr` for what jobs print. */
export function queriesFor({ level, owner, job, text, since }) {
  const [records, output] = SOURCES;
  const isOutput = level === "output" || level === "stderr";
  return (!level ? SOURCES : [isOutput ? output : records]).map((source) => {
    const parameters = [];
    const place = (value) => `$${parameters.push(value)}`;
    const conditions = [
      LEVELS.includes(level) && `level IN (${LEVELS.slice(LEVELS.indexOf(level)).map(place).join(", ")})`,
      level === "stderr" && `stream = ${place(level)}`,
      owner && `owner = ${place(owner)}`,
      job && `job_id = ${place(job)}`,
      text && `contains(lower(${source.searched}), lower(${place(text)}))`,
    ].filter(Boolean);
    const where = conditions.length ? ` WHERE ${conditions.join(" AND ")}` : "";
    const sql = `SELECT ${source.columns}, epoch_ms(_ts) AS arrived FROM ${source.table}${where}`;
    return { table: source.table, query: { sql, parameters, since } };
  });
}

/** The shortest of the spans that reaches well back before that time, or else the longest. */
export function spanSince(time) {
  const age = Date.now() - Date.parse(time) + 10 * MINUTE;
  return (SPANS.find(([, , length]) => length > age) ?? SPANS.at(-1))[0];
}
