// Follows a run. The markup that arrives was escaped by the same templates as the report's.
const [summary, chartArea, errorArea, stopButton] = ["top", "charts", "errors", "stop"].map((id) =>
  document.getElementById(id));
const views = new Map();
const events = new EventSource("/events");

function showCharts(charts) {
  for (const [title, view] of views) {
    if (charts.some((chart) => chart.title === title)) continue;
    view.figure.remove();
    views.delete(title);
  }
  charts.forEach((chart, at) => {
    if (!views.has(chart.title)) {
      const figure = html("figure", { class: "card wide" });
      chartArea.insertBefore(figure, chartArea.children[at] ?? null);
      views.set(chart.title, new ChartView(figure));
    }
    views.get(chart.title).show(chart);
  });
}

events.onmessage = ({ data }) => {
  const state = JSON.parse(data);
  summary.innerHTML = state.top;
  errorArea.innerHTML = state.errors;
  stopButton.disabled = state.stopping;
  showCharts(state.charts);
};

// The same address now serves the final report.
events.addEventListener("finished", () => {
  events.close();
  events.onerror = null;
  location.reload();
});

events.onerror = () => {
  stopButton.disabled = true;
  summary.querySelector(".banner p").replaceChildren(
    html("strong", { class: "doubtful" }, "Disconnected"),
    " The run has ended or cannot be reached. Its terminal says where the report is.",
  );
};

stopButton.onclick = () => {
  stopButton.disabled = true;
  fetch("/stop", { method: "POST" }).catch(events.onerror);
};
