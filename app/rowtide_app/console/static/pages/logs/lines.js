// Log lines, of which only those in view are drawn.

import { clipped, legible } from "../../lib/format.js";
import { html, useLayoutEffect, useMemo, useRef } from "../../lib/preact.js";
import { showRow } from "../../results/value.js";
import { useWindow } from "../../ui/window.js";

const LINE_HEIGHT = 24;
const TONES = new Map(
  Object.entries({ WARNING: "warning", stderr: "warning", ERROR: "bad", CRITICAL: "bad" }),
);
// Terminals' colours and cursor movements.
const ESCAPES = /\x1b\[[\d;?]*[A-Za-z]/g;

/** While `following` it stays at the end. Scrolling back, or opening a line, calls `onPause`. */
export function Lines({ lines, following, onPause }) {
  const lowest = useRef(0);
  const view = useWindow({ count: lines.length, rowHeight: LINE_HEIGHT, pinned: following, onOpen });
  const { ref } = view.props;

  useLayoutEffect(() => {
    if (!following) return void (lowest.current = 0);
    // New lines may be drawn between a scroll and its event.
    if (hasScrolledBack()) return void onPause();
    ref.current.scrollTop = ref.current.scrollHeight;
    lowest.current = ref.current.scrollTop;
  });

  function hasScrolledBack() {
    const { scrollTop, scrollHeight, clientHeight } = ref.current;
    return scrollTop < Math.min(lowest.current, scrollHeight - clientHeight) - 2;
  }

  function onScroll(event) {
    view.props.onScroll(event);
    if (hasScrolledBack()) onPause();
  }

  function onOpen(index) {
    const { arrived, ...line } = lines[index];
    onPause();
    showRow("Line", Object.keys(line), line);
  }

  const shown = lines.slice(view.start, view.end);
  const widestJob = useRef(0);
  widestJob.current = Math.min(32, Math.max(widestJob.current, ...shown.map((line) => jobOf(line).length)));

  const today = new Date().toISOString().slice(0, 10);
  const dated = useMemo(() => lines.some(({ time }) => time && !time.startsWith(today)), [lines, today]);

  const traceback = () => html`<span class="tag">traceback</span>`;
  const drawn = ({ time, level, text, exception, ...line }, offset) => html`
    <div role="option" class=${TONES.get(level)} ...${view.rowProps(view.start + offset)}>
      <time class="muted">${time?.slice(dated ? 5 : 11, 19).replace("T", " ")}</time>
      <span class="level clip">${level}</span>
      <span class="muted clip optional">${jobOf(line)}</span>
      <span class="clip">${printable(text)}${exception && traceback()}</span>
    </div>
  `;
  return html`
    <div
      class="log"
      role="listbox"
      aria-label="Lines"
      style="--time: ${dated ? 14 : 8}ch; --job: ${widestJob.current + 1}ch"
      ...${view.props}
      onScroll=${onScroll}
    >
      <div role="presentation" style=${{ paddingTop: `${view.above}px`, paddingBottom: `${view.below}px` }}>
        ${shown.map(drawn)}
      </div>
    </div>
  `;
}

/** Two sites may use the same id. */
function jobOf({ owner, job_id }) {
  return legible([owner, job_id].filter(Boolean).join("/"));
}

function printable(text) {
  return legible(
    clipped(text ?? "", 500)
      .replace(ESCAPES, "")
      .replace(/[\r\n]+/g, "↵"),
  );
}
