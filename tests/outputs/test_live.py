import asyncio
import json
import re
import socket
from contextlib import AsyncExitStack
from dataclasses import replace

import aiohttp
import psutil
import pytest

from asyncbench.core.errors import StartError
from asyncbench.outputs.base import Caller, Interval
from asyncbench.outputs.live import LivePageOutput
from asyncbench.reports.views.live import LiveView
from tests.support import runs


@pytest.fixture
def stops():
    return []


@pytest.fixture
async def live(stops):
    page, caller = LivePageOutput(0), Caller()
    async with AsyncExitStack() as stack:
        stack.enter_context(caller.stop_token.calling(lambda: stops.append(True)))
        await page.open(caller, stack)
        yield page


@pytest.fixture
async def client(live):
    async with aiohttp.ClientSession(live.url) as session:
        yield session


async def next_event(response):
    return (await response.content.readuntil(b"\n\n")).decode()


async def state_of(client):
    async with client.get("/events") as response:
        return json.loads((await next_event(response)).removeprefix("data:"))


async def test_it_listens_on_loopback_only(live):
    sockets = [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    ours = [each.laddr.ip for each in sockets if f":{each.laddr.port}/" in live.url]
    assert ours == ["127.0.0.1"]


async def test_a_port_that_cannot_be_had_names_the_fix():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 70_000):
            with pytest.raises(StartError, match=f"port {port}.*--web"):
                async with AsyncExitStack() as stack:
                    await LivePageOutput(port).open(Caller(), stack)


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("GET", "/", {"Host": "other.invalid"}),
        ("GET", "/events", {"Host": "localhost.other.invalid"}),
        ("GET", "/events", {"Origin": "http://other.invalid"}),
        ("POST", "/stop", {}),
        ("POST", "/load", {}),
        ("POST", "/load", {"Origin": "http://other.invalid"}),
        ("POST", "/finish", {"Host": "other.invalid", "Origin": "http://other.invalid"}),
        ("POST", "/stop", {"Origin": "null"}),
        ("POST", "/stop", {"Origin": "http://127.0.0.1:1"}),
        ("POST", "/stop", {"Host": "other.invalid", "Origin": "http://other.invalid"}),
    ],
)
async def test_another_site_can_neither_read_nor_change_it(client, stops, method, path, headers):
    async with client.request(method, path, headers=headers) as response:
        assert (response.status, stops) == (403, [])


async def test_stop_works_through_a_tunnel_and_only_once(client, stops):
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    for _ in range(2):
        async with client.post("/stop", headers=headers) as response:
            assert (response.status, stops) == (204, [True])


async def test_a_new_run_of_a_sweep_starts_the_charts_afresh(live, client):
    progress = runs.steady().progress
    for second in progress[:5]:
        live.interval(Interval.of(second))
    assert (await state_of(client))["charts"][0]["series"][1]["values"] == [100] * 5
    live.interval(Interval.of(replace(progress[0], started_at=runs.STARTED_AT + 60)))
    assert (await state_of(client))["charts"][0]["xs"] == [0.5]


async def test_finish_does_not_wait_when_no_page_is_open(live):
    finishing = asyncio.create_task(live.finish(runs.steady().result))
    await asyncio.sleep(0)
    assert finishing.done()


async def test_finish_waits_for_an_open_page_to_fetch_the_report(live, client):
    async with client.get("/events") as events:
        await next_event(events)
        finishing = asyncio.create_task(live.finish(runs.steady().result))
        assert (await next_event(events)).startswith("event: finished")
    assert not finishing.done()
    async with client.get("/") as response:
        assert "Reproduce" in await response.text()
    await finishing


def words_of(view):
    state = view.state(stopping=False, can_steer=False)
    return " ".join(re.sub("<[^>]+>", " ", state["top"]).split()), state["is_stale"]


def test_the_page_says_what_a_sweep_is_doing_and_marks_stale_figures():
    now = [0.0]
    view, progress = LiveView(lambda: now[0]), runs.steady().progress
    view.expect_run("Run 2 of 3, about 1 min left: rate=100")
    view.add(progress[4])
    words, is_stale = words_of(view)
    assert ("Run 2 of 3, about 1 min left" in words, "98.0 ok/s" in words) == (True, True)
    assert ("Running stage 1 (1 of 1); 6 s left" in words, is_stale) == (True, False)
    now[0] += 5
    assert ("No figures for 5 s" in words_of(view)[0], words_of(view)[1]) == (True, True)
    view.end_run()
    view.rest(20)
    now[0] += 8
    words, is_stale = words_of(view)
    assert ("Resting Nothing is being sent for 12 s more" in words, is_stale) == (True, True)
    assert "98.0" not in words


def test_the_last_part_of_a_second_is_not_shown_as_a_rate():
    view, last = LiveView(lambda: 0.0), runs.steady().progress[-1]
    view.add(last)
    assert last.row.offered == 50  # the run ends half way through that second
    assert not re.search(r"\d (ok|requests)/s", words_of(view)[0])
