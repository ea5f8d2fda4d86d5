// Periods, and the days, months or years that a chart has a column for. All are in UTC.

const MOST_BUCKETS = 100;
const MOST_MONTHS = 36;
const LENGTHS = { day: 10, month: 7, year: 4 };

export const PERIODS = [
  ["all", "All time"],
  ["year", "12 months"],
  ["90", "90 days"],
  ["30", "30 days"],
];

export const isMonth = (period) => /^\d{4}-(0[1-9]|1[0-2])$/.test(period);

export function recentMonths() {
  return Array.from({ length: MOST_MONTHS }, (_, back) => before(Date.now(), "month", back));
}

/** A report's `from` and `to`. */
export function spanOf(period) {
  if (period === "all") return {};
  if (isMonth(period)) return { from: `${period}-01`, to: period };
  const today = Date.now();
  return { from: period === "year" ? `${before(today, "month", 11)}-01` : before(today, "day", period - 1) };
}

/** In the finest grain that needs few enough, spelt as a report spells them. */
export function bucketsBetween(first, last) {
  for (const [grain, length] of Object.entries(LENGTHS)) {
    const all = Array.from({ length: MOST_BUCKETS + 1 }, (_, back) => before(last, grain, back));
    const buckets = all.filter((each) => each >= first.slice(0, length)).reverse();
    if (buckets.length <= MOST_BUCKETS || grain === "year") return { grain, buckets };
  }
}

function before(time, grain, count) {
  const date = new Date(time);
  if (grain === "day") date.setUTCDate(date.getUTCDate() - count);
  else date.setUTCMonth(date.getUTCMonth() - count * (grain === "year" ? 12 : 1), 1);
  return date.toISOString().slice(0, LENGTHS[grain]);
}
