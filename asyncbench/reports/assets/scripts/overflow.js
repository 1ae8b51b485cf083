// For a table wider than its card: says that it scrolls, and blanks any figure that an edge would cut.
const CELL_PADDING = 6;
const WIDEST_SHORT_TEXT = 130; // a wider column of text is sentences, which may show in part

class TableOverflow {
  constructor(card) {
    this.scroller = card.querySelector(".scroll");
    this.cue = html("p", { class: "cue", hidden: "" });
    this.scroller.before(this.cue);
    this.scroller.addEventListener("scroll", () => this.update(), { passive: true });
    new ResizeObserver(() => requestAnimationFrame(() => this.update())).observe(this.scroller);
    this.update();
  }

  update() {
    const { scroller, cue } = this;
    const { rows } = scroller.querySelector("table");
    const scrolls = scroller.scrollWidth > scroller.clientWidth + 1;
    if (!scrolls && cue.hidden) return;
    const [first, ...others] = [...rows[0].cells].map((cell) => cell.getBoundingClientRect());
    const [left, right] = [first.right, scroller.getBoundingClientRect().right];
    const before = others.map((column) => scrolls && column.left + CELL_PADDING < left - 1);
    const after = others.map((column, at) =>
      scrolls && column.right - (at < others.length - 1 ? CELL_PADDING : 0) > right + 1);
    others.forEach(({ width }, at) => {
      const isShort = rows[0].cells[at + 1].classList.contains("figure") || width < WIDEST_SHORT_TEXT;
      const isBlank = (before[at] || after[at]) && isShort && width < right - left;
      for (const { cells } of rows) cells[at + 1].classList.toggle("cut", isBlank);
    });
    const [earlier, later] = [before, after].map((flags) => flags.filter(Boolean).length);
    cue.replaceChildren(
      html("span", {}, earlier ? `\u2190 ${earlier} more` : ""),
      html("span", {}, later ? `Scroll for ${later} more ${later > 1 ? "columns" : "column"} \u2192` : ""),
    );
    cue.hidden = !scrolls;
    scroller.classList.toggle("has-earlier", earlier > 0);
    scroller.classList.toggle("has-later", later > 0);
  }
}
