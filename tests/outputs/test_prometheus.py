"""`PrometheusOutput`, scraped over a socket by the tests and by a real Prometheus."""

import asyncio
import json
import re
import shutil
import socket
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

import asyncbench as ab
from asyncbench.outputs.base import Caller
from asyncbench.outputs.prometheus.output import from_flag
from asyncbench.outputs.prometheus.totals import ExportedTotals

DASHBOARD = Path(__file__).parents[2] / "examples" / "grafana-dashboard.json"
ODD_NAME = 'a "b" \\ \u6a21'
SPEC = ab.Spec(
    request=[{"name": "plain", "body": "1"}, {"name": ODD_NAME, "body": "2"}],
    warmup={"requests": 7},
    stage=[{"name": ODD_NAME, "rate": 200, "requests": 30}, {"rate": 200, "requests": 20}],
)
_COUNT = re.compile(
    r'asyncbench_requests_total\{outcome=(".*"),request=(".*"),stage=(".*")\} (\d+)'
)


async def send(request):
    await asyncio.sleep(0.03)  # so that some end in the stage after their own
    if request.index % 5 == 0:
        raise ValueError


def counts_in(page):
    return Counter({tuple(map(json.loads, row[:3])): int(row[3]) for row in _COUNT.findall(page)})


def assert_totals(counts, *results):
    """`counts` are by outcome, request and stage."""
    by_stage, by_request = Counter(), Counter()
    for (outcome, request, stage), count in counts.items():
        by_stage[outcome, stage] += count
        by_request[outcome, request] += count if stage != "(warm-up)" else 0
    for result in results:
        stages = {"(warm-up)": result.warmup, **{stage.name: stage for stage in result.stages}}
        for found, parts in ((by_stage, stages), (by_request, result.by_request)):
            for name, stats in parts.items():
                found.subtract({(outcome, name): n for outcome, n in stats.outcomes.items()})
    assert set(by_stage.values()) == set(by_request.values()) == {0}


async def scrape(output):
    async with aiohttp.ClientSession() as session, session.get(output.url) as response:
        return await response.text()


async def scrape_until_closed(output):
    pages = []
    with suppress(aiohttp.ClientError):
        while True:
            if output.url:
                pages.append(await scrape(output))
            await asyncio.sleep(0.05)
    return pages


async def test_a_scraper_gets_a_sweeps_exact_totals_and_no_count_ever_falls():
    output = ab.PrometheusOutput(0)
    scraping = asyncio.create_task(scrape_until_closed(output))
    spec = SPEC.with_overrides({"sweep.repeat": 2})
    experiment = await ab.sweep_async(spec, send=send, outputs=[output])
    pages = await scraping
    assert output.url.startswith("http://127.0.0.1:")
    results, counts = experiment.results(), list(map(counts_in, pages))
    assert_totals(counts[-1], *results)
    assert counts[-1].total() == 114
    assert all(counts[at] <= counts[at + 1] for at in range(len(counts) - 1))
    ok = sum(result.stages[1].ok for result in results)
    for line in (
        '_bucket{stage="stage 2",le="0.025"} 0',
        f'_bucket{{stage="stage 2",le="300"}} {ok}',
        f'_count{{stage="stage 2"}} {ok}',
    ):
        assert f"asyncbench_latency_seconds{line}\n" in pages[-1]


async def test_what_no_interval_brought_is_settled_from_the_result():
    result, totals = await ab.run_async(SPEC, send=send), ExportedTotals()
    totals.settle(result)
    stages = dict(totals.take_changed())
    counts = {(*key, at): n for at, each in stages.items() for key, n in each.requests.items()}
    assert_totals(counts, result)
    assert stages[ODD_NAME].buckets.sum() == result.stages[0].ok


async def test_a_stop_ends_the_wait_for_one_more_scrape(monkeypatch):
    monkeypatch.setattr("asyncbench.outputs.prometheus.server._SLACK_S", 3600)
    output, caller = ab.PrometheusOutput(0), Caller()

    def said(text):
        if "one more scrape" in text:
            asyncio.get_running_loop().call_soon(caller.stop_token.request)

    caller.prompts = type(caller.prompts)(progress=said)
    spec = ab.Spec(stage=[{"users": 1, "requests": 1}])

    async def scrape_once(request):
        await scrape(output)

    await asyncio.wait_for(ab.run_async(spec, send=scrape_once, outputs=[caller, output]), 30)
    assert caller.stop_token.requests == 1


def test_a_busy_port_or_a_wrong_address_is_refused_before_any_load(server, command):
    load = ("run", "--url", server.url, "-u", 1, "--requests", 1, "--prometheus")
    busy = command(*load, server.port)
    assert busy.returncode == 4 and f"127.0.0.1:{server.port}" in busy.stderr
    for wrong in ("", "70000", "host:", ":80", "::1:80", "http://host:80"):
        refused = command(*load, wrong)
        assert refused.returncode == 2 and "[HOST:]PORT" in refused.stderr
    assert server.connections == 0
    for wrong in (("80",), (-1,), (80, "")):
        with pytest.raises(ab.SpecError):
            ab.PrometheusOutput(*wrong)


async def test_the_flag_takes_a_host():
    output = from_flag("localhost:0")
    await ab.run_async(ab.Spec(stage=[{"users": 1, "requests": 1}]), send=send, outputs=[output])
    assert output.url.startswith("http://localhost:")


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


@pytest.fixture
async def prometheus(tmp_path):
    """The port that a real Prometheus scrapes, and a function that calls its API."""
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        pytest.skip("needs the programs prometheus and promtool")
    ours, theirs = free_ports()
    job = {"job_name": "bench", "static_configs": [{"targets": [f"127.0.0.1:{ours}"]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (tmp_path / "config.yml").write_text(json.dumps(config), "utf-8")
    flags = ["--config.file=config.yml", "--storage.tsdb.path=data"]
    flags += [f"--web.listen-address=127.0.0.1:{theirs}", "--scrape.discovery-reload-interval=50ms"]

    async def ask(call, **parameters):
        async with session.get(f"/api/v1/{call}", params=parameters) as response:
            return (await response.json())["data"]

    with subprocess.Popen(["prometheus", *flags], cwd=tmp_path, stderr=subprocess.DEVNULL) as child:
        try:
            async with aiohttp.ClientSession(f"http://127.0.0.1:{theirs}") as session:
                while child.poll() is None:
                    with suppress(aiohttp.ClientError):
                        if (await ask("targets"))["activeTargets"]:
                            break
                    await asyncio.sleep(0.1)
                yield ours, ask
        finally:
            child.kill()


async def test_a_real_prometheus_gets_the_totals_and_feeds_the_dashboard(prometheus):
    port, ask = prometheus
    output = ab.PrometheusOutput(port)
    scraping = asyncio.create_task(scrape_until_closed(output))
    spec = SPEC.with_overrides({"stage.1.requests": 400})
    result = await ab.run_async(spec, send=send, outputs=[output])
    pages = await scraping
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=pages[-1].encode(), capture_output=True
    )
    assert (checked.returncode, checked.stderr) == (0, b"")
    # The first scrape that fails comes after the last good one has been stored.
    while (await ask("query", query="up"))["result"][0]["value"][1] != "0":
        await asyncio.sleep(0.1)
    found = (await ask("query", query="last_over_time(asyncbench_requests_total[5m])"))["result"]
    labels = ("outcome", "request", "stage")
    counts = {tuple(map(each["metric"].get, labels)): int(each["value"][1]) for each in found}
    assert_totals(counts, result)
    ups = (await ask("query", query="up[5m]"))["result"][0]["values"]
    last_good = str(max(at for at, is_up in ups if is_up == "1"))
    panels = json.loads(DASHBOARD.read_bytes())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) == 12
    for query in queries:
        filled = query.replace("$__rate_interval", "1m").replace("$instance", ".*")
        series = (await ask("query", query=filled, time=last_good))["result"]
        assert series and all(each["value"][1] != "NaN" for each in series), query
