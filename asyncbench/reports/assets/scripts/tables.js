// Sorts a table, and searches and pages a long one, of which only one page is ever in the document.
// A cell is its text, or [text, detail, tone, isSwept]. The detail is a figure's value or a link's path.

// Each table's order, search and page. They are kept in the history, so that Back finds them again.
const tableStates = history.state?.tables ?? {};
const keepTableStates = () => history.replaceState({ ...history.state, tables: tableStates }, "");
addEventListener("hashchange", keepTableStates);

const tableCell = (cell) => {
  const [text, detail, tone, isSwept] = Array.isArray(cell) ? cell : [cell];
  const value = typeof detail === "number" ? detail : null;
  return { text, value, path: typeof detail === "string" ? detail : "", tone: tone ?? "", isSwept };
};

// Figures come before words and blanks, and a total stays last, whichever way the rest run.
function sortedRows(rows, column, descending) {
  const names = new Intl.Collator("en", { numeric: true });
  const rank = (row) => (row[0].tone === "strong" ? 2 : row[column].value === null ? 1 : 0);
  const compare = (a, b) => (a.value === null || b.value === null ? names.compare(a.text, b.text) : a.value - b.value);
  return [...rows].sort((a, b) => rank(a) - rank(b) || (descending ? -1 : 1) * compare(a[column], b[column]));
}

// Measured figures are searched only if no name or swept value matches, since most hold any short number.
function matchingRows(rows, search) {
  const plain = (text) => text.toLowerCase().replace(/(\d),(?=\d{3})|(\d) /g, "$1$2");
  const sought = plain(search.trim());
  if (!sought) return rows;
  const holds = (cell) => plain(cell.text).includes(sought);
  const named = rows.filter((row) => row.some((cell) => (cell.value === null || cell.isSwept) && holds(cell)));
  return named.length ? named : rows.filter((row) => row.some(holds));
}

function enliven(card, scriptRows) {
  const rows = scriptRows.map((row) => row.map(tableCell));
  const body = card.querySelector("tbody");
  const headings = [...card.querySelectorAll("th")];
  const isFigure = headings.map((heading) => heading.classList.contains("figure"));
  const size = body.rows.length;
  const names = [card.querySelector("h3"), ...headings].map((node) => node?.textContent);
  const key = JSON.stringify([card.closest("section")?.id, ...names]);
  const state = (tableStates[key] ??= { column: null, descending: false, search: "", first: 0 });
  const search = html("input", { type: "search", placeholder: "Search", "aria-label": "Search", autocomplete: "off" });
  const [back, on] = ["Previous", "Next"].map((text) => html("button", { type: "button" }, text));
  const place = html("span");

  function cellNode({ text, path, tone }, column) {
    const href = `./${path.split("/").map(encodeURIComponent).join("/")}`;
    return html("td", { class: `${isFigure[column] ? "figure" : ""} ${tone}` }, path ? html("a", { href }, text) : text);
  }

  function show() {
    const matching = matchingRows(rows, state.search);
    const found = state.column === null ? matching : sortedRows(matching, state.column, state.descending);
    if (state.first >= found.length) state.first = 0;
    const shown = found.slice(state.first, state.first + size);
    body.replaceChildren(...shown.map((row) => html("tr", {}, ...row.map(cellNode))));
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[state.column]?.setAttribute("aria-sort", state.descending ? "descending" : "ascending");
    const [start, end, all] = [state.first + 1, state.first + shown.length, found.length].map(figureText);
    place.textContent = found.length ? `${start} to ${end} of ${all}` : "Nothing matches";
    back.disabled = state.first === 0;
    on.disabled = state.first + size >= found.length;
    overflow.update();
  }

  function change(changes) {
    Object.assign(state, { first: 0 }, changes);
    show();
    keepTableStates();
  }

  function sortBy(column) {
    const highestFirst = isFigure[column] && !rows.some((row) => row[column].isSwept);
    change({ column, descending: state.column === column ? !state.descending : highestFirst });
  }

  for (const [column, heading] of headings.entries()) {
    if (rows.length < 2) break;
    const button = html("button", { type: "button" }, heading.textContent);
    heading.onclick = () => sortBy(column);
    heading.replaceChildren(button);
  }
  if (rows.length > size) {
    search.value = state.search;
    search.oninput = () => change({ search: search.value });
    back.onclick = () => change({ first: state.first - size });
    on.onclick = () => change({ first: state.first + size });
    card.querySelector(".scroll").before(html("div", { class: "pager" }, search, place, back, on));
  } else {
    state.search = "";
  }
  const overflow = new TableOverflow(card);
  if (rows.length > size || state.column !== null) show();
}
