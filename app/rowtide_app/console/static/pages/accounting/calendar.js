// Periods, and the days, months or years that a chart has a column for. All are in UTC.

const MOST_BUCKETS = 100;
const LENGTHS = { day: 10, month: 7, year: 4 };

export const PERIODS = [
  ["all", "All time"],
  ["year", "12 months"],
  ["90", "90 days"],
  ["30", "30 days"],
];

export function startOf(period) {
  if (period === "all") return undefined;
  const today = new Date().toISOString();
  return period === "year" ? `${before(today, "month", 11)}-01` : before(today, "day", period - 1);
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
