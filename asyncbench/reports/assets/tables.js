// Sorts, searches and pages a table. Only one page of its rows is ever in the document.
// A cell is its text, or [text, detail, tone], where the detail is a figure's value or a link's path.
function enliven(card, rows) {
  const body = card.querySelector("tbody");
  const headings = [...card.querySelectorAll("th")];
  const isFigure = headings.map((heading) => heading.classList.contains("figure"));
  const size = body.rows.length;
  const textOf = (cell) => (Array.isArray(cell) ? cell[0] : cell);
  const valueOf = (cell) => (Array.isArray(cell) ? (cell[1] ?? NaN) : NaN);
  const search = html("input", { type: "search", placeholder: "Search", "aria-label": "Search" });
  const [back, on] = ["Previous", "Next"].map((text) => html("button", { type: "button" }, text));
  const place = html("span");
  let first = 0;

  function cellNode(cell, column) {
    const [text, detail, tone = ""] = Array.isArray(cell) ? cell : [cell];
    const path = typeof detail === "string" ? detail : "";
    const href = `./${path.split("/").map(encodeURIComponent).join("/")}`;
    return html("td", { class: `${isFigure[column] ? "figure" : ""} ${tone}` }, path ? html("a", { href }, text) : text);
  }

  function show(from) {
    first = from;
    const sought = search.value.trim().toLowerCase();
    const matches = (cell, column) => !isFigure[column] && textOf(cell).toLowerCase().includes(sought);
    const found = sought ? rows.filter((row) => row.some(matches)) : rows;
    const shown = found.slice(first, first + size);
    body.replaceChildren(...shown.map((row) => html("tr", {}, ...row.map(cellNode))));
    const [start, end, all] = [first + 1, first + shown.length, found.length].map(figureText);
    place.textContent = found.length ? `${start} to ${end} of ${all}` : "Nothing matches";
    back.disabled = first === 0;
    on.disabled = first + size >= found.length;
  }

  function sortBy(column) {
    const before = headings[column].getAttribute("aria-sort");
    const descending = before ? before === "ascending" : isFigure[column];
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
    const sign = descending ? -1 : 1;
    const names = new Intl.Collator("en", { numeric: true });
    const keyed = rows.map((row) => [(isFigure[column] ? valueOf : textOf)(row[column]), row]);
    // A missing figure goes last, whichever way the rest run.
    keyed.sort(([a], [b]) =>
      isFigure[column] ? isNaN(a) - isNaN(b) || sign * (a - b) || 0 : sign * names.compare(a, b));
    rows = keyed.map(([, row]) => row);
    show(0);
  }

  headings.forEach((heading, column) => {
    const button = html("button", { type: "button" }, heading.textContent);
    button.onclick = () => sortBy(column);
    heading.replaceChildren(button);
  });
  if (rows.length > size) {
    search.oninput = () => show(0);
    back.onclick = () => show(first - size);
    on.onclick = () => show(first + size);
    card.querySelector(".scroll").before(html("div", { class: "pager" }, search, place, back, on));
    show(0);
  }
}

for (const data of document.querySelectorAll(".table > script")) {
  enliven(data.parentNode, JSON.parse(data.textContent));
}
