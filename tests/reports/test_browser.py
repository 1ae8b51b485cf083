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
from tests.support import runs
from tests.support.browser import chromium, visiting

pytestmark = pytest.mark.asyncio(loop_scope="module")
ALWAYS = ["Over time", "Stages", "Rules", "Latency spectrum", "Generator", "Reproduce"]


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
