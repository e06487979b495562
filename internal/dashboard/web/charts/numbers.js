// The arithmetic of charts. Values may be null, and steps rise.

/** Returns the mean of the odd number of values around each one. It is centred, so the curve does not lag. */
export function smooth(values, window) {
  const [sums, counts] = [new Float64Array(values.length + 1), new Int32Array(values.length + 1)];
  values.forEach((value, i) => {
    sums[i + 1] = sums[i] + (value ?? 0);
    counts[i + 1] = counts[i] + (value === null ? 0 : 1);
  });
  const reach = Math.floor(window / 2);
  return values.map((value, i) => {
    const [from, to] = [Math.max(0, i - reach), Math.min(values.length, i + reach + 1)];
    return value === null ? null : (sums[to] - sums[from]) / (counts[to] - counts[from]);
  });
}

/** Returns the index of the first step that is at least step, or the length. */
export function firstFrom(steps, step) {
  let [low, high] = [0, steps.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    [low, high] = steps[middle] < step ? [middle + 1, high] : [low, middle];
  }
  return low;
}

/** Returns the index of the step that is closest to step. */
export function nearest(steps, step) {
  const after = Math.min(firstFrom(steps, step), steps.length - 1);
  return after > 0 && step - steps[after - 1] < steps[after] - step ? after - 1 : after;
}

export function clamp(value, low, high) {
  return Math.min(high, Math.max(low, value));
}

/** Returns round values that enclose low and high in about so many intervals. A constant gets room around it. */
export function valueTicks(low, high, intervals) {
  if (!(low <= high) || (low === 0 && high === 0)) {
    return [0, 0.5, 1];
  }
  if (high - low <= 1e-9 * Math.abs(high)) {
    return valueTicks(low - Math.abs(low) / 10, high + Math.abs(high) / 10, 2);
  }
  const gap = roundGap((high - low) / intervals);
  return multiples(gap, Math.floor(low / gap + 1e-9), Math.ceil(high / gap - 1e-9));
}

/** Returns round whole steps between from and to. */
export function stepTicks(from, to, intervals) {
  const gap = Math.max(1, roundGap((to - from) / intervals));
  return multiples(gap, Math.ceil(from / gap), Math.floor(to / gap));
}

function roundGap(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

function multiples(gap, first, last) {
  return Array.from({length: last - first + 1}, (_, i) => (first + i) * gap);
}
