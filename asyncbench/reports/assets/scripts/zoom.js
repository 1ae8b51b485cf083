// The span of time that every time chart shows, and the drag that chooses it.
const SHORTEST_DRAG = 12;
const SHORTEST_ZOOM_S = 2;

const timeZoom = {
  span: null, // [start, end] in seconds, or null for the whole run
  views: new Set(),

  set(span) {
    this.span = span;
    for (const view of this.views) {
      if (view.figure.isConnected) view.draw();
      else this.views.delete(view);
    }
  },
};

class ZoomDrag {
  constructor(view) {
    this.view = view;
    this.selection = svg("rect", { class: "selection" });
    this.reset = html("button", { type: "button", class: "reset", hidden: "" }, "Reset zoom");
    this.reset.onclick = () => timeZoom.set(null);
    const listeners = {
      pointerdown: (event) => this.begin(event),
      pointermove: (event) => this.move(event),
      pointerup: () => this.end(),
      pointercancel: () => this.cancel(),
      dblclick: () => view.isOverTime && timeZoom.set(null),
    };
    for (const [type, listener] of Object.entries(listeners)) view.canvas.addEventListener(type, listener);
  }

  get isSelecting() {
    return this.from !== undefined && Math.abs(this.to - this.from) >= SHORTEST_DRAG;
  }

  placeOf(event) {
    const { canvas, box } = this.view;
    return clamped(event.clientX - canvas.getBoundingClientRect().left, box.left, box.right);
  }

  begin(event) {
    if (!this.view.isOverTime || event.button !== 0 || !event.isPrimary) return;
    this.from = this.to = this.placeOf(event);
    this.view.canvas.setPointerCapture(event.pointerId);
  }

  move(event) {
    if (this.from === undefined || !event.isPrimary) return;
    this.to = this.placeOf(event);
    const { top, bottom } = this.view.box;
    const width = this.isSelecting ? Math.abs(this.to - this.from) : 0;
    fill(this.selection, { x: Math.min(this.from, this.to), width, y: top, height: bottom - top }, []);
  }

  end() {
    const span = this.isSelecting ? this.selectedSpan() : null;
    this.cancel();
    if (!span) return;
    this.view.readout.hide();
    timeZoom.set(span);
  }

  cancel() {
    this.from = undefined;
    this.selection.setAttribute("width", 0);
  }

  selectedSpan() {
    const { box, xAxis: { low, high } } = this.view;
    const timeAt = (x) => low + ((x - box.left) / (box.right - box.left)) * (high - low);
    const length = clamped(Math.abs(timeAt(this.to) - timeAt(this.from)), SHORTEST_ZOOM_S, high - low);
    const start = clamped(timeAt((this.from + this.to) / 2) - length / 2, low, high - length);
    return [start, start + length];
  }
}
