// Draws the charts that document.py describes. Text only ever enters the page as text nodes.
"use strict";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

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

class ChartView {
  constructor(figure) {
    this.figure = figure;
    this.hidden = new Set();
    this.caption = html("figcaption");
    this.note = html("p", { class: "note" });
    this.canvas = svg("svg", { role: "img" });
    this.readout = html("aside", { class: "readout", hidden: "" });
    figure.append(this.caption, this.note, this.canvas, this.readout);
    for (const type of ["pointermove", "pointerdown", "pointerleave"]) {
      this.canvas.addEventListener(type, (event) => {
        const left = this.canvas.getBoundingClientRect().left;
        this.pointer = type === "pointerleave" ? undefined : event.clientX - left;
        this.point();
      });
    }
    new ResizeObserver(() => {
      if (this.canvas.clientWidth !== this.width) requestAnimationFrame(() => this.draw());
    }).observe(figure);
  }

  show(chart) {
    const names = (each) => JSON.stringify(each?.series.map(({ name }) => name));
    if (names(chart) !== names(this.chart)) {
      const keys = chart.series.length > 1 || chart.kind === "stack" ? chart.series : [];
      const legend = html("div", { class: "legend" }, ...keys.map((series) => this.key(series)));
      this.caption.replaceChildren(html("h3", {}, chart.title), legend);
    }
    this.chart = chart;
    this.figure.classList.toggle("wide", chart.wide);
    this.note.textContent = chart.note;
    this.canvas.setAttribute("aria-label", chart.title);
    this.draw();
  }

  swatch({ color, dashed }) {
    return html("i", { class: `swatch ${dashed ? "dashed" : ""}`, style: `color: var(--${color})` });
  }

  key(series) {
    const attributes = { type: "button", "aria-pressed": !this.hidden.has(series.name) };
    const button = html("button", attributes, this.swatch(series), series.name);
    button.onclick = () => {
      if (!this.hidden.delete(series.name)) this.hidden.add(series.name);
      button.setAttribute("aria-pressed", !this.hidden.has(series.name));
      this.draw();
    };
    return button;
  }

  draw() {
    const { chart } = this;
    const width = (this.width = this.canvas.clientWidth);
    const height = chart.wide ? 230 : 260;
    this.series = chart.series.filter(({ name }) => !this.hidden.has(name));
    this.half = chart.xs.length > 1 ? (chart.xs[1] - chart.xs[0]) / 2 : 0.5;
    let tops = chart.xs.map(() => 0);
    const heights = this.series.map(({ values }) =>
      chart.kind === "stack" ? (tops = tops.map((top, at) => top + (values[at] ?? 0))) : values);
    const bars = this.series.flatMap(({ low, high }) => [...low, ...high]);
    const ys = [...heights.flat(), ...bars].filter((value) => value !== null);
    const yAxis = layOut(chart.y, ys, 5);
    const widest = Math.max(5, ...yAxis.ticks.map(([, text]) => text.length));
    const box = (this.box = { left: 26 + widest * CHARACTER_WIDTH, right: width - 12, top: 24, bottom: height - 38 });

    let xs = [...chart.xs, ...chart.marks.map(({ at }) => at)];
    if (chart.bands.length) xs = chart.bands.flatMap(({ start, end }) => [start, end]);
    else if (chart.kind === "stack") xs.push(xs[0] - this.half, chart.xs.at(-1) + this.half);
    const tickRoom = chart.x.scale === "time" && xs.at(-1) >= 60 ? 95 : 58;
    const xAxis = layOut(chart.x, xs, Math.max(2, Math.min(12, (box.right - box.left) / tickRoom)));
    const inset = chart.x.ticks.length && chart.kind === "points" ? 30 : 0;
    this.x = scaleOf(chart.x, xAxis, box.left + inset, box.right - inset);
    this.y = scaleOf(chart.y, yAxis, box.bottom, box.top);

    this.cursor = svg("g");
    const drawn = this.series.map((series, at) =>
      svg("g", { class: "series", style: `color: var(--${series.color})` },
        ...(chart.kind === "stack" ? this.bars(heights[at]) : this.line(series))));
    this.canvas.setAttribute("height", height);
    this.canvas.replaceChildren(
      ...chart.bands.flatMap((band) => this.band(band)),
      ...this.axes(xAxis, yAxis, height),
      ...(chart.kind === "stack" ? drawn.reverse() : drawn),
      ...chart.marks.flatMap((mark) => this.mark(mark)),
      this.cursor,
    );
    this.point();
  }

  // A short drain lies past the last band, and is drawn at the edge.
  place(value) {
    return Math.min(this.x(value), this.box.right);
  }

  axes(xAxis, yAxis, height) {
    const { left, right, top, bottom } = this.box;
    const nodes = yAxis.ticks.flatMap(([value, text]) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: this.y(value), y2: this.y(value) }),
      svg("text", { x: left - 7, y: this.y(value) + 4, "text-anchor": "end" }, text),
    ]);
    let free = -Infinity;
    for (const [value, text] of xAxis.ticks) {
      const half = (text.length * CHARACTER_WIDTH) / 2;
      const x = Math.min(this.x(value), this.width - half);
      if (x - half < free) continue;
      free = x + half + 4;
      nodes.push(
        svg("line", { class: "grid", x1: this.x(value), x2: this.x(value), y1: bottom, y2: bottom + 5 }),
        svg("text", { x, y: bottom + 17, "text-anchor": "middle" }, text),
      );
    }
    const upright = `translate(11 ${(top + bottom) / 2}) rotate(-90)`;
    return [
      ...nodes,
      svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, this.chart.x.label),
      svg("text", { transform: upright, "text-anchor": "middle" }, this.chart.y.label),
    ];
  }

  band({ name, start, end, shaded }) {
    const { top, bottom } = this.box;
    const [x, width] = [this.x(start), this.x(end) - this.x(start)];
    const nodes = [];
    if (shaded) nodes.push(svg("rect", { class: "band", x, width, y: top, height: bottom - top }));
    if (width > 4) nodes.push(svg("line", { class: "edge", x1: x, x2: x, y1: top - 16, y2: bottom }));
    const room = Math.floor((width - 5) / 6.5);
    // "stage 12" is still known by its number; other names are cut at the end.
    const ending = name.match(/\d+$/)?.[0];
    const cut = ending?.length <= room ? ending : room > 3 ? `${name.slice(0, room - 1)}\u2026` : "";
    nodes.push(svg("text", { x: x + 4, y: top - 7 }, name.length <= room ? name : cut));
    return nodes;
  }

  mark({ name, at }) {
    const { top, bottom } = this.box;
    const x = this.x(at);
    const half = (name.length * CHARACTER_WIDTH) / 2 + 4;
    return [
      svg("line", { class: "mark", x1: x, x2: x, y1: top - 3, y2: bottom }),
      svg("text", { class: "mark", x: Math.min(x, this.width - half), y: top - 8, "text-anchor": "middle" }, name),
    ];
  }

  line({ values, dashed, low, high }) {
    const dotted = this.chart.kind === "points";
    const nodes = [];
    let path = "";
    values.forEach((value, at) => {
      if (value === null) return;
      const [cx, cy] = [this.place(this.chart.xs[at]), this.y(value)];
      const joined = dotted ? path !== "" : (values[at - 1] ?? null) !== null;
      path += `${joined ? "L" : "M"}${cx} ${cy}`;
      const alone = !joined && (values[at + 1] ?? null) === null;
      if (dotted ? !dashed : alone) nodes.push(svg("circle", { class: "solid", cx, cy, r: dotted ? 3.5 : 2 }));
      if ((low[at] ?? null) !== null && (high[at] ?? null) !== null) {
        const d = `M${cx - 4} ${this.y(low[at])}h8m-4 0V${this.y(high[at])}m-4 0h8`;
        nodes.push(svg("path", { class: "line dense", d }));
      }
    });
    const style = `line ${dashed ? "dashed" : ""} ${values.length > this.width / 3 ? "dense" : ""}`;
    return [svg("path", { class: style, d: path }), ...nodes];
  }

  // From the axis up to the running total: the series below are drawn over it.
  bars(tops) {
    const { xs } = this.chart;
    const d = tops.map((top, at) => {
      if (!top) return "";
      const [from, to] = [this.place(xs[at] - this.half), this.place(xs[at] + this.half)];
      const width = to - from > 6 ? to - from - 1.5 : Math.max(to - from, 1.5);
      return `M${from} ${this.box.bottom}V${Math.min(this.y(top), this.box.bottom - 1.5)}h${width.toFixed(1)}V${this.box.bottom}z`;
    });
    return [svg("path", { class: "solid", d: d.join("") })];
  }

  point() {
    const { chart, pointer, box } = this;
    this.cursor.replaceChildren();
    const held = (at) => this.series.filter(({ values }) => values[at] !== null);
    const places = pointer === undefined ? [] : [...chart.xs.keys()].filter((at) => held(at).length);
    this.readout.hidden = !places.length;
    if (!places.length) return;
    const distance = (at) => Math.abs(this.place(chart.xs[at]) - pointer);
    const at = places.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    const x = this.place(chart.xs[at]);
    this.cursor.append(svg("line", { class: "cursor", x1: x, x2: x, y1: box.top, y2: box.bottom }));
    const unit = chart.y.unit || chart.y.label;
    const rows = held(at).map((series) => {
      const [value, low, high] = [series.values[at], series.low[at] ?? null, series.high[at] ?? null];
      if (chart.kind !== "stack") {
        this.cursor.append(svg("circle", { cx: x, cy: this.y(value), r: 4, style: `fill: var(--${series.color})` }));
      }
      const range = low !== null && high !== null ? ` (${figureText(low)} to ${figureText(high)})` : "";
      return html("div", {}, this.swatch(series), series.name, html("b", {}, `${figureText(value)}${range} ${unit}`));
    });
    this.readout.replaceChildren(html("p", { class: "quiet" }, this.heading(at)), ...rows);
    const offset = this.canvas.getBoundingClientRect();
    const card = this.figure.getBoundingClientRect();
    const beside = x > this.width / 2 ? x - this.readout.offsetWidth - 12 : x + 12;
    this.readout.style.left = `${Math.max(0, offset.left - card.left + beside)}px`;
    this.readout.style.top = `${offset.top - card.top + box.top}px`;
  }

  heading(at) {
    const { labels, xs, x, bands } = this.chart;
    if (labels.length) return labels[at];
    if (x.scale !== "time") return `${x.label}: ${figureText(xs[at])}`;
    const band = bands.find(({ start, end }) => start <= xs[at] && xs[at] < end);
    return timeText(xs[at] - this.half) + (band ? `, ${band.name}` : "");
  }
}

const chartData = [...document.querySelectorAll("figure > script")];
const chartSpecs = chartData.map((data) => JSON.parse(data.textContent));
// Widths are settled first, so that each chart is drawn once.
chartData.forEach((data, at) => data.parentNode.classList.toggle("wide", chartSpecs[at].wide));
chartData.forEach((data, at) => new ChartView(data.parentNode).show(chartSpecs[at]));
