// Draws the charts, and enlivens the tables, that the page was written with.
{
  const chartData = [...document.querySelectorAll("figure > script")];
  const charts = chartData.map((data) => JSON.parse(data.textContent));
  // Widths are settled first, so that each chart is drawn once.
  chartData.forEach((data, at) => data.parentNode.classList.toggle("wide", charts[at].wide));
  chartData.forEach((data, at) => new ChartView(data.parentNode).show(charts[at]));
  for (const data of document.querySelectorAll(".table > script")) {
    enliven(data.parentNode, JSON.parse(data.textContent));
  }
}
