// SQL in colour, to read or to edit.

import { html } from "../lib/preact.js";

const KEYWORDS = new Set(
  `add all alter and archive as asc between by cache cascade case check column constraint create cross
  database default delete desc describe distinct drop else end exists explain false filter for foreign from
  full grant group having if ilike in inner insert interval into is join key left like limit materialized
  member metric not null offset on or order outer over partition policy primary producer qualify replace
  replica revoke right select service set show sink source subscribe table then to token true union user
  using values view when where window with`.split(/\s+/),
);
const TOKENS = [
  /(?<comment>--.*|\/\*[^]*?(\*\/|$))/,
  /(?<string>'[^']*'?)/,
  /(?<number>\d[\d.]*)/,
  /(?<call>\w+(?=\())/,
  /"[^"]*"?|\w+|[^]/,
];
const TOKEN = new RegExp(TOKENS.map(({ source }) => source).join("|"), "g");
const LONGEST_COLOURED = 20_000;

function coloured(sql) {
  if (sql.length > LONGEST_COLOURED) return sql;
  return Array.from(sql.matchAll(TOKEN), ({ 0: text, groups }) => {
    const kind = KEYWORDS.has(text.toLowerCase())
      ? "keyword"
      : Object.keys(groups).find((name) => groups[name]);
    return kind ? html`<span class="sql-${kind}">${text}</span>` : text;
  });
}

export function SqlText({ sql }) {
  return html`<pre class="sql">${coloured(sql)}</pre>`;
}

/**
 * A plain text area with invisible letters, over the same text in colour. So editing is the browser's own.
 */
export function SqlEditor({ value, onInput, ...props }) {
  return html`
    <div class="editor">
      <div>
        <pre aria-hidden="true">${coloured(`${value}\n`)}</pre>
        <textarea
          aria-label="SQL"
          value=${value}
          spellcheck=${false}
          autocapitalize="off"
          autocomplete="off"
          onInput=${(event) => onInput(event.target.value)}
          ...${props}
        />
      </div>
    </div>
  `;
}
