// What a chart has besides its series: the grid, stages, breaches and marks.
const MARK_LINES = 3;
const LINE_HEIGHT = 14;

function gridNodes(view, yAxis, height) {
  const { chart, box: { left, right, top, bottom } } = view;
  const nodes = yAxis.ticks.flatMap(([value, text]) => [
    svg("line", { class: "grid", x1: left, x2: right, y1: view.y(value), y2: view.y(value) }),
    svg("text", { class: "y-tick", x: left - 7, y: view.y(value) + 4, "text-anchor": "end" }, text),
  ]);
  let free = -Infinity;
  for (const [value, text] of view.xAxis.ticks) {
    const half = (text.length * CHARACTER_WIDTH) / 2;
    const x = clamped(view.x(value), half, view.width - half);
    if (x - half < free) continue;
    free = x + half + 4;
    nodes.push(
      svg("line", { class: "grid", x1: view.x(value), x2: view.x(value), y1: bottom, y2: bottom + 5 }),
      svg("text", { class: "x-tick", x, y: bottom + 17, "text-anchor": "middle" }, text),
    );
  }
  const label = view.isOverTime && !view.span ? `${chart.x.label} (drag to zoom)` : chart.x.label;
  const upright = `translate(11 ${(top + bottom) / 2}) rotate(-90)`;
  return [
    ...nodes,
    svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, label),
    svg("text", { transform: upright, "text-anchor": "middle" }, chart.y.label),
  ];
}

// The part of a band that is in view, as its left edge and its width.
function extentOf(view, { start, end }) {
  const [from, to] = [start, end].map((at) => clamped(view.x(at), view.box.left, view.box.right));
  return [from, to - from];
}

function bandNodes(view, band) {
  const { top, bottom, left } = view.box;
  const { name } = band;
  const [x, width] = extentOf(view, band);
  if (!width) return [];
  const nodes = [];
  if (band.shaded) nodes.push(svg("rect", { class: "band", x, width, y: top, height: bottom - top }));
  if (width > 4 && view.x(band.start) >= left) {
    nodes.push(svg("line", { class: "edge", x1: x, x2: x, y1: top - 16, y2: bottom }));
  }
  const room = Math.floor((width - 5) / 6.5);
  // "stage 12" is still known by its number; other names are cut at the end.
  const ending = name.match(/\d+$/)?.[0];
  const cut = ending?.length <= room ? ending : room > 3 ? `${name.slice(0, room - 1)}\u2026` : "";
  nodes.push(svg("text", { class: "stage", x: x + 4, y: top - 7 }, name.length <= room ? name : cut));
  return nodes;
}

function breachNodes(view, breach) {
  if (breach.end <= view.xAxis.low || breach.start >= view.xAxis.high) return [];
  const { top, bottom } = view.box;
  const [x, width] = extentOf(view, breach);
  return [svg("rect", { class: "breach", x, width: Math.max(width, 1.5), y: top, height: bottom - top })];
}

// Each name takes the highest line on which it is clear of the others, or else is left out.
function markNodes(view) {
  const { top, bottom, left } = view.box;
  const kind = view.isOverTime ? "mark event" : "mark";
  const firstY = view.chart.bands.length ? top + LINE_HEIGHT : top - 8;
  const freeFrom = Array(MARK_LINES).fill(-Infinity);
  const [lines, names] = [[], []];
  for (const { name, at } of view.marks) {
    const x = view.x(at);
    lines.push(svg("line", { class: kind, x1: x, x2: x, y1: top - 3, y2: bottom }));
    const width = name.length * CHARACTER_WIDTH;
    const start = clamped(view.isOverTime ? x + 4 : x - width / 2, left, view.width - width - 2);
    const line = freeFrom.findIndex((free) => free <= start);
    if (line < 0 || start + width > view.width) continue;
    freeFrom[line] = start + width + 6;
    const anchor = view.isOverTime ? { x: start } : { x: start + width / 2, "text-anchor": "middle" };
    names.push(svg("text", { class: kind, y: firstY + line * (LINE_HEIGHT + 2), ...anchor }, name));
  }
  return [...lines, ...names];
}
