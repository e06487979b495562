// Writes values for people. Each function gives a dash for a value that is missing.

const MISSING = '–';
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});

/** Four significant digits, without trailing zeros. Only 0 is written as 0. */
export function number(x) {
  if (!Number.isFinite(x)) {
    return MISSING;
  }
  const size = Math.abs(x);
  if (size !== 0 && (size < 1e-3 || size >= 1e12)) {
    return Number(x.toPrecision(3)).toExponential();
  }
  if (size >= 1e5) {
    return compact.format(x);
  }
  return size >= 1000 ? count(x) : String(Number(x.toPrecision(4)));
}

export function count(n) {
  return Number.isFinite(n) ? Math.round(n).toLocaleString('en') : MISSING;
}

export function percent(share) {
  return Number.isFinite(share) ? `${Number((100 * share).toPrecision(3))}%` : MISSING;
}

export function bytes(n) {
  if (!Number.isFinite(n)) {
    return MISSING;
  }
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, Math.abs(n))) / 3));
  return `${Number((n / 1000 ** power).toPrecision(4))} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

/** In seconds however many, so that the labels of an axis share a unit. */
export function seconds(x) {
  return Number.isFinite(x) ? `${number(Number(x.toPrecision(3)))} s` : MISSING;
}

/** A date and time in the reader's zone, from RFC 3339. */
export function moment(text) {
  const date = new Date(text);
  if (!(date.getFullYear() > 1970)) {
    return MISSING;
  }
  return date.toLocaleString(undefined, {dateStyle: 'medium', timeStyle: 'short'});
}
