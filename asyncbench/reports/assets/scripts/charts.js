// Draws the charts that document.py describes.
class ChartView {
  static made = 0;

  constructor(figure) {
    this.figure = figure;
    this.hidden = new Set();
    this.clipId = `plot-${ChartView.made++}`;
    this.caption = html("figcaption");
    this.note = html("p", { class: "note" });
    this.canvas = svg("svg", { role: "img" });
    this.drag = new ZoomDrag(this);
    this.readout = new Readout(this);
    figure.append(this.caption, this.note, this.canvas, this.drag.reset, this.readout.panel);
    new ResizeObserver(() => {
      if (this.chart && this.canvas.clientWidth !== this.width) requestAnimationFrame(() => this.draw());
    }).observe(figure);
  }

  get isOverTime() {
    return this.chart?.x.scale === "time";
  }

  show(chart) {
    const keysOf = (each) => JSON.stringify([each?.series.map(({ name }) => name), each?.breaches[0]?.name]);
    if (keysOf(chart) !== keysOf(this.chart)) {
      this.caption.replaceChildren(html("h3", {}, chart.title), this.legend(chart));
    }
    this.chart = chart;
    this.half = chart.xs.length > 1 ? (chart.xs[1] - chart.xs[0]) / 2 : 0.5;
    this.figure.classList.toggle("wide", chart.wide);
    this.figure.classList.toggle("over-time", this.isOverTime);
    this.note.textContent = chart.note;
    this.canvas.setAttribute("aria-label", chart.title);
    if (this.isOverTime) this.joinZoom();
    this.draw();
  }

  // A live chart can move on from the span that was chosen, or start afresh with the next run.
  joinZoom() {
    timeZoom.views.add(this);
    const [xs, span] = [this.wholeXs(), timeZoom.span];
    if (span && (span[1] <= xs[0] || span[0] >= xs.at(-1))) timeZoom.set(null);
  }

  legend({ series, kind, breaches }) {
    const keys = series.length > 1 || kind === "stack" ? series.map((each) => this.key(each)) : [];
    if (breaches.length) keys.push(html("span", {}, html("i", { class: "swatch breach" }), breaches[0].name));
    return html("div", { class: "legend" }, ...keys);
  }

  key(series) {
    const attributes = { type: "button", "aria-pressed": !this.hidden.has(series.name) };
    const button = html("button", attributes, swatchOf(series), series.name);
    button.onclick = () => {
      if (!this.hidden.delete(series.name)) this.hidden.add(series.name);
      button.setAttribute("aria-pressed", !this.hidden.has(series.name));
      this.draw();
    };
    return button;
  }

  // The values that the x axis must reach when it is not zoomed.
  wholeXs() {
    const { bands, xs, kind, marks } = this.chart;
    if (bands.length) return bands.flatMap(({ start, end }) => [start, end]);
    const reach = kind === "stack" ? [xs[0] - this.half, ...xs, xs.at(-1) + this.half] : xs;
    return this.isOverTime ? reach : [...reach, ...marks.map(({ at }) => at)];
  }

  draw() {
    const { chart } = this;
    const height = chart.wide ? 230 : 260;
    this.width = this.canvas.clientWidth;
    this.span = this.isOverTime ? timeZoom.span : null;
    this.series = chart.series.filter(({ name }) => !this.hidden.has(name));
    this.chooseRows();
    let tops = chart.xs.map(() => 0);
    const heights = this.series.map(({ values }) =>
      chart.kind === "stack" ? (tops = tops.map((top, at) => top + (values[at] ?? 0))) : values);
    const yAxis = this.fitAxes(heights, height);
    const isOnAxis = ({ at }) => this.xAxis.low <= at && at <= this.xAxis.high;
    this.marks = chart.marks.filter(isOnAxis).sort((a, b) => a.at - b.at);

    const { left, right, top, bottom } = this.box;
    const plot = svg("rect", { x: left, y: top - 2, width: Math.max(0, right - left), height: bottom - top + 4 });
    const clip = this.span ? { "clip-path": `url(#${this.clipId})` } : {};
    const drawn = this.series.map((series, at) =>
      svg("g", { class: "series", style: `color: var(--${series.color})`, ...clip },
        ...(chart.kind === "stack" ? this.bars(heights[at]) : this.line(series))));
    this.canvas.setAttribute("height", height);
    this.canvas.replaceChildren(
      svg("clipPath", { id: this.clipId }, plot),
      ...chart.bands.flatMap((band) => bandNodes(this, band)),
      ...chart.breaches.flatMap((breach) => breachNodes(this, breach)),
      ...gridNodes(this, yAxis, height),
      ...(chart.kind === "stack" ? drawn.reverse() : drawn),
      ...markNodes(this),
      this.drag.selection,
      this.readout.cursor,
    );
    this.drag.reset.hidden = !this.span;
    this.readout.draw();
  }

  // A zoomed chart also draws the row on each side of those in view, so its lines reach the edges.
  chooseRows() {
    const { xs } = this.chart;
    const [start, end] = this.span ?? [-Infinity, Infinity];
    const rows = [...xs.keys()];
    this.inView = rows.filter((at) => start <= xs[at] && xs[at] <= end);
    this.drawnRows = rows.filter((at) => (xs[at + 1] ?? Infinity) >= start && (xs[at - 1] ?? -Infinity) <= end);
  }

  // With the heights at which a zoomed line, or a bar that shows in part, meets each edge.
  valuesInView(values) {
    const { xs, kind } = this.chart;
    const atEdges = (this.span ?? []).map((edge) => {
      const next = xs.findIndex((x) => x > edge);
      const [before, after] = [values[next - 1] ?? null, values[next] ?? null];
      if (before === null || after === null) return null;
      const share = (edge - xs[next - 1]) / (xs[next] - xs[next - 1]);
      return before + (after - before) * (kind === "stack" ? Math.round(share) : share);
    });
    return [...this.inView.map((at) => values[at] ?? null), ...atEdges];
  }

  // Sets the box and both scales, and returns the y axis.
  fitAxes(heights, height) {
    const { chart, width } = this;
    const columns = [...heights, ...this.series.flatMap(({ low, high }) => [low, high])];
    const ys = columns.flatMap((values) => this.valuesInView(values));
    const yAxis = layOut(chart.y, ys.filter((value) => value !== null), 5);
    // Time charts leave room for the same figures, so that their axes line up.
    const widest = Math.max(this.isOverTime ? 6 : 5, ...yAxis.ticks.map(([, text]) => text.length));
    const box = (this.box = { left: 22 + widest * CHARACTER_WIDTH, right: width - 12, top: 24, bottom: height - 38 });
    const xs = this.span ?? this.wholeXs();
    const tickRoom = this.isOverTime && xs.at(-1) >= 60 ? 95 : 58;
    this.xAxis = layOut(chart.x, xs, clamped((box.right - box.left) / tickRoom, 2, 12));
    const inset = chart.x.ticks.length && chart.kind === "points" ? 30 : 0;
    this.x = scaleOf(chart.x, this.xAxis, box.left + inset, box.right - inset);
    this.y = scaleOf(chart.y, yAxis, box.bottom, box.top);
    return yAxis;
  }

  // A short drain lies past the last band, and is drawn at the edge.
  place(value) {
    return this.span ? this.x(value) : Math.min(this.x(value), this.box.right);
  }

  line({ values, dashed, low, high }) {
    const dotted = this.chart.kind === "points";
    const nodes = [];
    let path = "";
    for (const at of this.drawnRows) {
      if (values[at] === null) continue;
      const [cx, cy] = [this.place(this.chart.xs[at]), this.y(values[at])];
      const follows = (values[at - 1] ?? null) !== null;
      path += `${path && (dotted || follows) ? "L" : "M"}${cx} ${cy}`;
      const alone = !follows && (values[at + 1] ?? null) === null;
      if (dotted ? !dashed : alone) nodes.push(svg("circle", { class: "solid", cx, cy, r: dotted ? 3.5 : 2 }));
      if ((low[at] ?? null) !== null && (high[at] ?? null) !== null) {
        const d = `M${cx - 4} ${this.y(low[at])}h8m-4 0V${this.y(high[at])}m-4 0h8`;
        nodes.push(svg("path", { class: "line dense", d }));
      }
    }
    const style = `line ${dashed ? "dashed" : ""} ${this.drawnRows.length > this.width / 3 ? "dense" : ""}`;
    return [svg("path", { class: style, d: path }), ...nodes];
  }

  // From the axis up to the running total: the series below are drawn over it.
  bars(tops) {
    const { xs } = this.chart;
    const { bottom } = this.box;
    const d = this.drawnRows.map((at) => {
      if (!tops[at]) return "";
      const [from, to] = [this.place(xs[at] - this.half), this.place(xs[at] + this.half)];
      const width = to - from > 6 ? to - from - 1.5 : Math.max(to - from, 1.5);
      return `M${from} ${bottom}V${Math.min(this.y(tops[at]), bottom - 1.5)}h${width.toFixed(1)}V${bottom}z`;
    });
    return [svg("path", { class: "solid", d: d.join("") })];
  }
}
