// A result as a file.

import { fetchWhole } from "../api/statements.js";
import { onlyReads } from "../lib/sql.js";
import { toJson, toText } from "../lib/values.js";
import { toast } from "../ui/toasts.js";

// The same rules as the server's CSV, in formats.py.
const FORMULA = /^([\t\r]|\s*(?![+-][\d.]*$)[=+\-@])/;
const NEEDS_QUOTES = /^$|[",;\t\r\n]/;

export const FORMATS = [
  { label: "CSV", extension: "csv", mediaType: "text/csv", lines: csvLines },
  { label: "JSON Lines", extension: "jsonl", mediaType: "application/x-ndjson", lines: jsonLines },
];

export function canRunAgain({ sql, kind }) {
  return kind !== "continuous" && onlyReads(sql);
}

/** Saves the rows that the tab holds. The file's name says if they are not all. */
export function exportHeld(result, format) {
  const ending = result.partial || result.inSnapshot ? "-partial" : "";
  save(new Blob(format.lines(result), { type: format.mediaType }), `${ending}.${format.extension}`);
}

/** Runs the query again with no limit, and saves its answer. */
export async function exportWhole({ sql, ...options }, format, signal) {
  const { blob, warnings } = await fetchWhole(sql, format.mediaType, { ...options, signal });
  save(blob, `.${format.extension}`);
  for (const warning of warnings) toast(warning, "warning");
}

function csvLines({ columns, rows }) {
  const line = (values) => `${values.map(csvCell).join(",")}\n`;
  return [line(columns), ...rows.map((row) => line(columns.map((column) => row[column])))];
}

function csvCell(value) {
  if (value == null) return "";
  const text = typeof value === "string" && FORMULA.test(value) ? `'${value}` : toText(value);
  return NEEDS_QUOTES.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function jsonLines({ columns, rows }) {
  const line = (row) => columns.map((column) => `${toJson(column)}:${toJson(row[column] ?? null)}`).join(",");
  return rows.map((row) => `{${line(row)}}\n`);
}

export function save(blob, ending) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = `rowtide-${new Date().toISOString().replace(/[-:]|\..*/g, "")}${ending}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
