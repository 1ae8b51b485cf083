// Follows a run, and steers it. The markup that arrives was escaped by the same templates as the report's.
const byId = (id) => document.getElementById(id);
const [summary, chartArea, errorArea, stopButton, form] = ["top", "charts", "errors", "stop", "steer"].map(byId);
const views = new Map();
const markups = new WeakMap(); // of each part that was drawn, as it arrived
const events = new EventSource("/events");
let latest = {};
let pressed = null;

addEventListener("pointerdown", ({ target }) => (pressed = target));
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (pressed = null));

function isSelected(part) {
  const selection = getSelection();
  const isTyping = document.activeElement.matches("input") && part.contains(document.activeElement);
  return isTyping || (!selection.isCollapsed && selection.containsNode(part, true));
}

// Replaces the parts of an area that have changed, but not one that the reader is using.
function showParts(area, markup) {
  const fresh = html("template");
  fresh.innerHTML = markup;
  const [shown, parts] = [[...area.children], [...fresh.content.children]];
  for (const extra of shown.slice(parts.length)) extra.remove();
  parts.forEach((part, at) => {
    const old = shown[at];
    old?.classList.toggle("is-selected", isSelected(old));
    if (old && (markups.get(old) === part.outerHTML || isSelected(old) || old.contains(pressed))) return;
    markups.set(part, part.outerHTML);
    const scrolled = old?.querySelector(".scroll")?.scrollLeft ?? 0;
    if (old) old.replaceWith(part);
    else area.append(part);
    const rows = part.querySelector("script");
    if (!rows) return;
    enliven(part, JSON.parse(rows.textContent));
    part.querySelector(".scroll").scrollLeft = scrolled;
  });
}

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

function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function showSteering(steering) {
  form.querySelector("fieldset").disabled = !steering;
  if (!steering) return;
  form.hidden = false;
  form.load.placeholder = steering.load;
  setText("load-label", steering.label);
  setText("pause", steering.is_paused ? "Resume" : "Pause");
}

events.onmessage = ({ data }) => {
  latest = JSON.parse(data);
  showParts(summary, latest.top);
  showParts(errorArea, latest.errors);
  setText("folder", latest.folder && `The result is saved in ${latest.folder}`);
  document.body.classList.toggle("is-stale", latest.is_stale);
  stopButton.disabled = latest.stopping;
  showSteering(latest.steering);
  showCharts(latest.charts);
};

// The same address now serves the final report.
events.addEventListener("finished", () => {
  events.close();
  events.onerror = null;
  location.reload();
});

events.onerror = () => {
  stopButton.disabled = true;
  showSteering(null);
  document.body.classList.add("is-stale");
  const saved = latest.folder ? ` To see what it saved, run asyncbench report on ${latest.folder}` : "";
  const over = html("p", {},
    html("strong", { class: "doubtful" }, "Over"),
    ` This address no longer answers, so do not reload. The run has ended, or cannot be reached.${saved}`);
  if (!summary.querySelector(".is-over")) {
    summary.querySelector(".banner").replaceWith(html("div", { class: "banner card is-doubtful is-over" }, over));
  }
};

async function ask(path, fields = {}) {
  const response = await fetch(path, { method: "POST", body: new URLSearchParams(fields) }).catch(events.onerror);
  if (response) setText("refusal", await response.text());
  return response?.ok;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (await ask("/load", { load: form.load.value, duration: form.duration.value })) form.reset();
};

byId("pause").onclick = async () => {
  const load = latest.steering.is_paused ? form.load.value || latest.steering.load : 0;
  if (await ask("/load", { load, duration: form.duration.value })) form.reset();
};

byId("finish").onclick = () => ask("/finish");

stopButton.onclick = () => {
  stopButton.disabled = true;
  ask("/stop");
};
