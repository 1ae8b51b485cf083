// The ends, ticks and scale of a chart's axis, and figures as text.
const CHARACTER_WIDTH = 7.2;
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

// It rounds as the tables do: from every digit of the value, and a tie to the even side.
function figureText(value) {
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return new Intl.NumberFormat("en-US", { ...digits, roundingMode: "halfEven" }).format(value.toFixed(40));
}

function timeText(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  const parts = [[seconds / 3600, "h"], [(seconds % 3600) / 60, "min"], [seconds % 60, "s"]];
  return parts.filter(([n]) => n >= 1).map(([n, unit]) => `${Math.floor(n)} ${unit}`).join(" ");
}

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 2.5, 5, 10].filter((factor) => factor !== 2.5 || power >= 10).find((factor) => power * factor >= rough * 0.999);
}

function multiples(step, low, high) {
  const found = [];
  for (let n = Math.ceil(low / step - 1e-9); n * step <= high + step * 1e-9; n++) found.push(n * step + 0);
  return found;
}

// The ends of an axis and its ticks, as [value, text], for these values and about `room` ticks.
function layOut(axis, values, room) {
  if (axis.scale === "log") values = values.filter((value) => value > 0);
  values = [...values, ...axis.ticks.map(([value]) => value)];
  if (!values.length) values = [1];
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  if (axis.ticks.length) {
    return low < high ? { low, high, ticks: axis.ticks } : { low: low / 2 || -1, high: high * 2 || 1, ticks: axis.ticks };
  }
  if (axis.scale === "time") {
    const rough = (high - low) / room;
    const step = TIME_STEPS.find((each) => each >= rough) ?? 86400 * Math.ceil(rough / 86400);
    const ticks = multiples(step, low, high).map((at) => [at, timeText(at)]);
    return { low, high: Math.max(high, low + 0.001), ticks };
  }
  let ticks;
  if (axis.scale === "log") {
    const powers = multiples(1, Math.floor(Math.log10(low)) - 1, Math.ceil(Math.log10(high)) + 1);
    const rounds = powers.flatMap((power) => [1, 2, 5].map((factor) => factor * 10 ** power));
    [low, high] = [rounds.findLast((at) => at <= low), rounds.find((at) => at > high)];
    ticks = rounds.filter((at) => at >= low && at <= high);
    if (ticks.length > room + 3) ticks = powers.map((power) => 10 ** power).filter((at) => at >= low && at <= high);
  } else {
    [low, high] = [Math.min(0, low), Math.max(0, high)];
    const step = roundStep((high - low || 1) / room);
    [low, high] = [Math.floor(low / step) * step, Math.ceil(high / step - 1e-9) * step || step];
    ticks = multiples(step, low, high);
  }
  return { low, high, ticks: ticks.map((at) => [at, figureText(at)]) };
}

function scaleOf(axis, { low, high }, from, to) {
  const warp = axis.scale === "log" ? (value) => Math.log(Math.max(value, low)) : (value) => value;
  const span = warp(high) - warp(low);
  return (value) => Math.round((from + ((warp(value) - warp(low)) / span) * (to - from)) * 10) / 10;
}

const clamped = (value, low, high) => Math.max(low, Math.min(value, high));
