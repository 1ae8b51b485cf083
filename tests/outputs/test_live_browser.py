"""The live page in a browser, on real runs."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import asyncbench
from asyncbench.outputs.base import Caller, Interval
from asyncbench.outputs.live import LivePageOutput
from asyncbench.outputs.prompts import Prompts
from tests.e2e.runs import at_url
from tests.support import runs
from tests.support.browser import chromium
from tests.support.server import Server


@asynccontextmanager
async def new_page():
    """Fails on a script's error. A refusal or a dead server also logs one, and is wanted here."""
    async with chromium() as browser:
        page, errors = await browser.new_page(), []
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


@asynccontextmanager
async def watching(page, call):
    """Opens the live page of a public call, and yields the call's task."""
    caller, said = Caller(), asyncio.Queue()
    caller.prompts = Prompts(urgent=said.put_nowait)
    task = asyncio.create_task(call([caller, LivePageOutput(0)]))
    try:
        await page.goto((await said.get()).removeprefix("Live page: "))
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def test_the_page_steers_a_run_and_then_says_that_it_is_over(tmp_path):
    with Server() as server:
        spec = at_url(server, {"rate": 10, "duration": 100})

        def run(outputs):
            return asyncbench.run_async(spec, outputs=outputs, out=tmp_path)

        async with new_page() as page, watching(page, run) as running:
            await page.get_by_text(f"The result is saved in {tmp_path}").wait_for()
            box = page.get_by_label("Requests a second")
            await box.fill("-<b>5")
            await box.press("Enter")
            await page.get_by_text('The load is as it was: rate is "-<b>5"').wait_for()
            await box.fill("40")
            await page.get_by_role("button", name="Set").click()
            await page.get_by_text("rate 40 (2 of 2)").wait_for()
            assert await page.get_by_role("alert", include_hidden=True).inner_text() == ""
            await page.get_by_role("button", name="Pause").click()
            await page.get_by_role("button", name="Resume").click()
            await page.get_by_text("rate 40 (2) (4 of 4)").wait_for()
            await page.get_by_role("button", name="Finish").click()
            result = await running
            over = await page.locator(".preface").inner_text()
    assert ("no longer answers" in over, str(tmp_path / "report.html") in over) == (True, True)
    assert [stage.rate for stage in result.stages] == [10, 40, 0, 40]
    assert (result.verdict.status, result.total.ok) == ("passed", len(server.log))


async def test_a_sweep_s_page_says_what_it_is_doing_and_ends_with_no_dead_link(tmp_path):
    with Server() as server:
        spec = at_url(server, {"rate": 10, "duration": 1.2})

        def sweep(outputs):
            vary = {"stage.rate": [10, 20]}
            return asyncbench.sweep_async(spec, vary, cooldown=1, outputs=outputs, out=tmp_path)

        async with new_page() as page, watching(page, sweep) as running:
            await page.locator(".is-stale .banner", has_text="Resting").wait_for()
            await page.get_by_text("Run 2 of 2").wait_for()
            assert await page.locator("#steer").is_hidden()
            await running
            await page.locator(".preface", has_text=str(tmp_path)).wait_for()
            assert await page.locator("a:not([href^='#'])").count() == 0
    assert "002-rate-20-r1/report.html" in (tmp_path / "report.html").read_text(encoding="utf-8")


async def test_a_selection_and_an_order_last_and_a_dead_server_is_named(tmp_path):
    progress, live, caller = runs.failing().progress, LivePageOutput(0), Caller()
    caller.folder = tmp_path

    async def show(second):
        live.interval(Interval.of(progress[second - 1]))
        await page.get_by_text(f"{second} s so far").wait_for()

    async with new_page() as page:
        async with AsyncExitStack() as stack:
            await live.open(caller, stack)
            await page.goto(live.url)
            await show(20)
            await page.locator("#errors th").first.click()
            await page.get_by_text("Received server error").first.click(click_count=3)
            await show(21)
            assert "Received server error" in await page.evaluate("getSelection().toString()")
            await page.evaluate("getSelection().empty()")
            held = await page.locator("#errors tbody").inner_text()
            await show(22)
            assert await page.locator("#errors tbody").inner_text() != held
            assert await page.locator("#errors th").first.get_attribute("aria-sort")
        over = await page.locator(".is-stale .is-over").inner_text()
    assert ("no longer answers" in over, str(tmp_path) in over) == (True, True)
