// Figures, times and text for people to read. A query's own numbers never pass through here.

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const UNITS = Object.entries({ day: 86400, hour: 3600, minute: 60, second: 1 });
const SPANS = Object.entries({ days: 86400, h: 3600, min: 60 });
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

export const whole = (number) => WHOLE.format(number);
export const compact = (number) => COMPACT.format(number);

export const perSecond = (rate) => (rate < 100 ? rate.toFixed(1) : compact(rate));

export function counted(number, one, many = `${one}s`) {
  return `${whole(number)} ${number === 1 ? one : many}`;
}

export function relative(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 5) return "just now";
  const [unit, length] = UNITS.find(([, each]) => Math.abs(seconds) >= each);
  return RELATIVE.format(Math.round(seconds / length), unit);
}

export function elapsed(milliseconds) {
  return milliseconds < 1000 ? `${Math.round(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

/** A length of time, roughly. */
export function span(seconds) {
  if (seconds > 0 && seconds < 1) return `${compact(seconds * 1000)} ms`;
  const [unit, length] = SPANS.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${compact(seconds / length)} ${unit}`;
}

export function clipped(text, length) {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

/** Spells out the characters that would be invisible, or would reorder the text around them. */
export function legible(text) {
  return text.replace(UNSEEN, (unseen) => `\\u${unseen.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function capitalised(text) {
  return text[0].toUpperCase() + text.slice(1);
}
