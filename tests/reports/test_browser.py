import asyncio
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

import asyncbench
from asyncbench.outputs.base import Caller, Interval
from asyncbench.outputs.live import LivePageOutput
from asyncbench.outputs.prompts import Prompts
from asyncbench.reports.figures import number
from asyncbench.reports.formats import render
from tests.reports import made
from tests.support import runs
from tests.support.browser import chromium, visiting

pytestmark = pytest.mark.asyncio(loop_scope="module")
ALWAYS = ["Over time", "Stages", "Rules", "Latency spectrum", "Generator", "Reproduce"]
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
# The text of each figure of a table that shows, and that an edge or the first column cuts.
CUT_FIGURES = """scroller => {
  const [left, right] = [scroller.querySelector("td"), scroller].map(
    (node) => node.getBoundingClientRect().right);
  return [...scroller.querySelectorAll("td.figure")].filter((cell) => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    const text = range.getBoundingClientRect();
    const crosses = (edge) => text.left < edge - 1 && edge + 1 < text.right;
    return getComputedStyle(cell).color !== "rgba(0, 0, 0, 0)" && [left, right].some(crosses);
  }).map((cell) => cell.textContent);
}"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
def report(browser, tmp_path):
    def open_report(run, **options):
        path = tmp_path / "report.html"
        path.write_text(render(run.result, "html"), encoding="utf-8")
        return visiting(browser, path.as_uri(), **options)

    return open_report


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def swept(tmp_path_factory):
    """The folder of a sweep of 24 runs, with long names for its lines."""
    folder = tmp_path_factory.mktemp("sweep")
    vary = {
        "load.timeout": ["500ms", "10s", "2s", "1m"],
        "request.body": [letter * 60 for letter in "ab"],
        "stage.rate": [10.5, 10.25, 10.125],
    }
    await made.sweep(vary, folder=folder)
    return folder


async def assert_charts_are_drawn(page, count):
    figures = await page.locator("figure").all()
    assert len(figures) == count
    for figure in figures:
        assert (await figure.locator(".series").first.bounding_box())["width"] > 50
        assert "NaN" not in await figure.locator("svg").inner_html()


@pytest.mark.parametrize(
    ("run", "charts", "more_parts"),
    [
        (runs.saturated, 6, set()),
        (runs.failing, 7, {"Errors"}),
        (runs.streaming, 8, {"Tokens"}),
        (runs.cluster, 4, {"Nodes"}),
    ],
)
async def test_a_report_draws_what_it_has_to_say_in_a_narrow_window(
    report, run, charts, more_parts
):
    async with report(run(), viewport={"width": 360, "height": 700}) as page:
        await assert_charts_are_drawn(page, charts)
        assert set(await page.locator("h2").all_inner_texts()) == {*ALWAYS, *more_parts}
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        banner = await page.locator(".banner").inner_text()
        assert banner.lower().startswith(run().result.verdict.status)
        assert ("node2 is much slower" in banner) == (run is runs.cluster)


async def test_a_chart_reads_out_under_the_pointer_and_follows_the_dark_theme(report):
    async with report(runs.saturated(), color_scheme="dark") as page:
        chart = page.locator("figure", has_text="Throughput by stage")
        await chart.locator("circle").nth(1).hover(force=True)
        readout = (await chart.locator(".readout").inner_text()).split()
        assert " ".join(readout) == "stage 2 Throughput (ok) 100 requests/s Offered 100 requests/s"
        await chart.get_by_role("button", name="Offered").click()
        assert await chart.locator(".series").count() == 1
        shade = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert shade == "rgb(16, 20, 27)"


async def test_thousands_of_models_can_be_sorted_paged_and_searched(report):
    async with report(runs.many_models()) as page:
        table = page.locator(".table", has_text="First call ms")
        names = table.locator("td:first-child")
        assert (await names.count(), await names.first.inner_text()) == (20, "bert-v7.tar.gz")
        await table.get_by_role("button", name="First call ms").click()
        assert await names.first.inner_text() == "bert-v1999.tar.gz"
        await table.get_by_role("button", name="Model").click()
        await table.get_by_role("button", name="Next").click()
        assert await names.first.inner_text() == "bert-v20.tar.gz"
        await table.get_by_role("searchbox").fill("V1234.")
        assert await names.all_inner_texts() == ["bert-v1234.tar.gz"]


async def drag_across(page, chart, start, end):
    """Drags the mouse between two shares of the chart's width."""
    await chart.scroll_into_view_if_needed()
    box = await chart.locator("svg").bounding_box()
    await page.mouse.move(box["x"] + start * box["width"], box["y"] + 100)
    await page.mouse.down()
    await page.mouse.move(box["x"] + end * box["width"], box["y"] + 100)
    await page.mouse.up()


async def ticks_of(chart, axis):
    return await chart.locator(f".{axis}-tick").all_text_contents()


async def test_a_drag_zooms_every_time_chart_until_it_is_reset(report):
    async with report(made.spike()) as page:
        charts = await page.locator("figure.over-time").all()
        rates, other = charts[0], page.locator("figure", has_text="Latency by percentile")
        whole, unrelated = await ticks_of(rates, "x"), await ticks_of(other, "x")
        assert await page.locator("rect.breach").count() == len(charts) == 4
        assert (await ticks_of(rates, "y"))[-1] == "100"
        await drag_across(page, charts[1], 0.75, 0.95)
        for chart in charts:
            assert await ticks_of(chart, "x") == ["15 s", "16 s", "17 s", "18 s"]
        assert await ticks_of(other, "x") == unrelated
        assert (await ticks_of(rates, "y"))[-1] == "20"
        assert await page.locator("rect.breach").count() == 0
        await rates.get_by_role("button", name="Reset zoom").click()
        assert await ticks_of(charts[3], "x") == whole
        assert await page.locator(".reset:visible").count() == 0


async def test_a_chart_made_later_keeps_the_zoom_and_its_marks_do_not_overprint(report):
    async with report(made.spike()) as page:
        first = page.locator("figure").first
        await drag_across(page, first, 0.5, 0.9)
        await page.evaluate("""() => {
          const chart = JSON.parse(document.querySelector("figure > script").textContent);
          const marks = [1, 12, 12.1, 12.2, 12.3, 12.4].map((at) => ({ name: `event ${at}`, at }));
          const figure = html("figure", { id: "later", class: "card" });
          document.querySelector(".blocks").append(figure);
          const view = new ChartView(figure);
          view.show(chart);
          view.show({ ...chart, marks });
        }""")
        later = page.locator("#later")
        assert "0 s" not in await ticks_of(later, "x")
        assert await ticks_of(later, "x") == await ticks_of(first, "x")
        assert await later.locator("line.mark").count() == 5
        names = await later.locator("text.mark").all()
        assert len({await name.get_attribute("y") for name in names}) == len(names) == 3


async def test_a_phone_zooms_by_touch_and_shows_no_figure_of_a_table_cut(report):
    async with report(made.spike(), **PHONE) as page:
        chart = page.locator("figure").first
        await chart.scroll_into_view_if_needed()
        y = (await chart.locator("svg").bounding_box())["y"] + 100
        touches = await page.context.new_cdp_session(page)
        for kind, x in ("touchStart", 250), ("touchMove", 290), ("touchMove", 340), ("touchEnd", 0):
            points = [{"x": x, "y": y}] if x else []
            await touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        await chart.get_by_role("button", name="Reset zoom").wait_for()
        assert "0 s" not in await ticks_of(chart, "x")

        table = page.locator(".table", has_text="Rate/s")
        scroller, name = table.locator(".scroll"), table.locator("td").first
        assert "more columns" in await table.locator(".cue").inner_text()
        left = (await name.bounding_box())["x"]
        for scrolled in range(0, 200, 25):
            await scroller.evaluate(
                "(node, to) => new Promise((done) => {"
                "node.scrollLeft = to; requestAnimationFrame(() => requestAnimationFrame(done)) })",
                scrolled,
            )
            assert await scroller.evaluate(CUT_FIGURES) == []
        assert (await name.bounding_box())["x"] == left


async def test_a_short_table_sorts_and_keeps_its_total_last(report):
    async with report(runs.saturated()) as page:
        table = page.locator(".table", has_text="Rate/s")
        await table.get_by_role("button", name="Rate/s").click()
        names = await table.locator("td:first-child").all_inner_texts()
        assert names == [*(f"stage {at}" for at in (5, 4, 3, 2, 1)), "warm-up", "total"]


async def test_a_sweep_sorts_by_value_and_keeps_its_search_over_a_visit_to_a_run(browser, swept):
    url = (swept / "report.html").as_uri()
    async with visiting(browser, url, site=swept.as_uri()) as page:
        results = page.locator(".table", has_text="verdict").first
        await results.get_by_role("button", name="timeout").click()
        timeouts = await results.locator("td:first-child").all_inner_texts()
        assert list(dict.fromkeys(timeouts)) == ["500ms", "2s", "10s", "1m"]
        await results.get_by_role("button", name="rate").click()
        rates = await results.locator("td:nth-child(3)").all_inner_texts()
        assert list(dict.fromkeys(rates)) == ["10.125", "10.25", "10.5"]

        table = page.locator(".table", has_text="repeat")
        await table.get_by_role("searchbox").fill("10.25")
        await table.get_by_role("link", name="run 2", exact=True).click()
        assert "stage.rate=10.25" in await page.locator(".facts").inner_text()
        await page.go_back()
        assert await table.get_by_role("searchbox").input_value() == "10.25"
        assert await table.locator("td:nth-child(4)").all_inner_texts() == ["10.25"] * 8
        await page.go_forward()
        await page.get_by_role("link", name="All runs of bench").click()
        await page.wait_for_url(url)


@pytest.mark.parametrize("options", [PHONE, {"viewport": {"width": 1280, "height": 500}}])
async def test_a_read_out_stays_on_screen_under_a_pointer_and_after_a_tap(browser, swept, options):
    async with visiting(browser, (swept / "report.html").as_uri(), **options) as page:
        chart, window = page.locator("figure").nth(1), options["viewport"]
        canvas = chart.locator("svg")
        point = canvas.tap if options is PHONE else canvas.hover
        for x in (110, 320):
            await point(position={"x": x, "y": 100})
            box = await chart.locator(".readout").bounding_box()
            assert 0 <= box["x"] <= window["width"] - box["width"]
            assert 0 <= box["y"] <= window["height"] - box["height"]
            readout = chart.locator(".readout")
            assert await readout.evaluate("node => node.scrollWidth <= node.clientWidth")


async def test_names_and_messages_stay_text(report):
    async with report(runs.hostile()) as page:
        await page.get_by_role("button", name="Model").last.click()
        await page.locator("svg").first.hover(position={"x": 150, "y": 80})
        assert await page.locator("h1").inner_text() == runs.HOSTILE_NAME
        assert runs.HOSTILE_NAME in await page.locator(".readout").first.inner_text()
        assert "<script>alert(1)</script> \\x1b[2J" in await page.locator("main").inner_text()
        assert await page.locator("img").count() == 0


async def test_the_live_page_follows_a_run_stops_it_and_shows_the_report(browser):
    run, live, caller = runs.hostile(), LivePageOutput(0), Caller()
    async with AsyncExitStack() as stack:
        await live.open(caller, stack)
        page = await stack.enter_async_context(visiting(browser, live.url))
        for progress in run.progress[:3]:
            live.interval(Interval.of(progress))
        await page.get_by_text("stage 2 (2 of 2)").wait_for()
        await assert_charts_are_drawn(page, 4)
        assert await page.locator("h1").inner_text() == runs.HOSTILE_NAME
        assert "<script>alert(1)</script>" in await page.locator("#errors").inner_text()
        await page.get_by_role("button", name="Stop").click()
        await caller.stop_token.requested.wait()
        await page.get_by_text("Stopping").wait_for()
        await live.finish(run.result)
        await page.get_by_role("heading", name="Reproduce").wait_for()


async def test_stop_ends_a_real_run(browser):
    spec = asyncbench.Spec.from_dict({"stage": {"rate": 20, "duration": "10m"}})
    caller, said = Caller(), asyncio.Queue()
    caller.prompts = Prompts(urgent=said.put_nowait)
    outputs = [caller, LivePageOutput(0)]
    running = asyncio.create_task(asyncbench.run_async(spec, simulate=True, outputs=outputs))
    async with visiting(browser, (await said.get()).removeprefix("Live page: ")) as page:
        await page.locator(".series").first.wait_for(state="attached")
        await page.get_by_role("button", name="Stop").click()
        result = await running
        await page.locator(".banner", has_text="Interrupted").wait_for()
        assert await page.locator("dd").first.inner_text() == str(result.total.requests)


async def test_a_chart_rounds_a_figure_as_the_tables_do(report):
    values = [20.45, 20.55, 12.25, 1.005, 100.5, 101.5, 1234.5]
    async with report(runs.steady()) as page:
        shown = await page.evaluate("values => values.map(figureText)", values)
    assert shown == [number(value).removesuffix(".00") for value in values]
