// The figures of a chart under the pointer, or at a tap.
const READOUT_MARGIN = 4;
const NEAR_MARK = 8;
const MOST_MARKS_READ = 5;

const swatchOf = ({ color, dashed }) =>
  html("i", { class: `swatch ${dashed ? "dashed" : ""}`, style: `color: var(--${color})` });

class Readout {
  static latest = null;

  constructor(view) {
    this.view = view;
    this.cursor = svg("g");
    this.panel = html("aside", { class: "readout", hidden: "" });
    for (const type of ["pointermove", "pointerdown"]) {
      view.canvas.addEventListener(type, (event) => this.follow(event));
    }
    // A finger leaves as it lifts, so its read-out stays until a tap elsewhere.
    view.canvas.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.hide());
    view.canvas.addEventListener("pointercancel", () => this.hide());
  }

  follow(event) {
    Readout.latest = this;
    this.pointer = event.clientX - this.view.canvas.getBoundingClientRect().left;
    this.draw();
  }

  hide() {
    this.pointer = undefined;
    this.draw();
  }

  draw() {
    const { view, pointer } = this;
    const { chart, box } = view;
    this.cursor.replaceChildren();
    const held = (at) => view.series.filter(({ values }) => values[at] !== null);
    const isPointing = pointer !== undefined && !view.drag.isSelecting;
    const places = isPointing ? view.inView.filter((at) => held(at).length) : [];
    this.panel.hidden = !places.length;
    if (!places.length) return;
    const distance = (at) => Math.abs(view.place(chart.xs[at]) - pointer);
    const nearest = places.reduce((best, each) => (distance(each) <= distance(best) ? each : best));
    const x = view.place(chart.xs[nearest]);
    this.cursor.append(svg("line", { class: "cursor", x1: x, x2: x, y1: box.top, y2: box.bottom }));
    const rows = held(nearest).map((series) => {
      if (chart.kind !== "stack") {
        const cy = view.y(series.values[nearest]);
        this.cursor.append(svg("circle", { cx: x, cy, r: 4, style: `fill: var(--${series.color})` }));
      }
      return this.row(series, nearest);
    });
    this.panel.replaceChildren(html("p", { class: "quiet" }, this.heading(nearest)), ...rows, ...this.nearMarks());
    this.placeBeside(x);
  }

  row(series, at) {
    const { y } = this.view.chart;
    const [value, low, high] = [series.values[at], series.low[at] ?? null, series.high[at] ?? null];
    const range = low !== null && high !== null ? ` (${figureText(low)} to ${figureText(high)})` : "";
    const figure = html("b", {}, `${figureText(value)}${range} ${y.unit || y.label}`);
    return html("div", {}, swatchOf(series), html("span", {}, series.name), figure);
  }

  heading(at) {
    const { labels, xs, x, bands, breaches } = this.view.chart;
    if (labels.length) return labels[at];
    if (x.scale !== "time") return `${x.label}: ${figureText(xs[at])}`;
    const within = [...bands, ...breaches].filter(({ start, end }) => start <= xs[at] && xs[at] < end);
    return [timeText(Math.max(0, xs[at] - this.view.half)), ...within.map(({ name }) => name)].join(", ");
  }

  // A mark that had no room for its name is still named here.
  nearMarks() {
    const { view, pointer } = this;
    const near = view.isOverTime ? view.marks.filter(({ at }) => Math.abs(view.x(at) - pointer) <= NEAR_MARK) : [];
    const lines = near.slice(0, MOST_MARKS_READ).map(({ name, at }) => `${timeText(at)}: ${name}`);
    if (near.length > lines.length) lines.push(`and ${near.length - lines.length} more`);
    return lines.map((line) => html("p", {}, line));
  }

  // Within the chart's card from side to side, and within the window from top to bottom.
  placeBeside(x) {
    const { panel, view } = this;
    const [canvas, card] = [view.canvas.getBoundingClientRect(), view.figure.getBoundingClientRect()];
    const beside = canvas.left - card.left + (x > view.width / 2 ? x - panel.offsetWidth - 12 : x + 12);
    const lowest = innerHeight - panel.offsetHeight - READOUT_MARGIN;
    const isOnScreen = canvas.bottom > 0 && canvas.top < innerHeight;
    const top = canvas.top + view.box.top;
    panel.style.left = `${clamped(beside, READOUT_MARGIN, card.width - panel.offsetWidth - READOUT_MARGIN)}px`;
    panel.style.top = `${(isOnScreen ? clamped(top, READOUT_MARGIN, lowest) : top) - card.top}px`;
  }
}

addEventListener("pointerdown", () => Readout.latest?.hide(), { capture: true });
