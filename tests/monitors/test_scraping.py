"""`report.scrape` in whole runs, against a server that counts its own requests."""

import asyncio
import json

import pytest

import asyncbench as ab
from asyncbench.core import limits
from asyncbench.monitors import scraper
from asyncbench.outputs.base import Caller
from asyncbench.reports.views.tables.server import server_findings, server_tables
from tests.support.server import Server


async def nothing(request):
    pass


def spec_of(url, **tables):
    return ab.Spec(**{"stage": [{"rate": 50, "requests": 2}], "report": {"scrape": url}} | tables)


def warnings_of(result):
    return [note.message for note in result.verdict.warnings if note.code == "scrape_failed"]


async def test_the_difference_is_exact_and_the_secrets_stay_out(server, tmp_path, monkeypatch):
    def script(exchange):
        served = 1000 + sum(each.path == "/" for each in server.log)
        exchange.reply(200, b"served_total %d\ntgi_queue_size 4\n" % served)

    server.script = script
    monkeypatch.setenv("METRICS_KEY", "opensesame")
    url = server.url.replace("//", "//me:hunter2@") + "/metrics?token=swordfish&k=${METRICS_KEY}"
    tables = {"warmup": {"requests": 5}, "stage": [{"rate": 50, "duration": 1.2}]}
    spec = spec_of(url, target={"url": server.url}, **tables)
    scrape = (await ab.run_async(spec, out=tmp_path)).extras["scrape"]
    assert scrape["run"]["counters"] == {"served_total": 65}
    assert scrape["stages"][0]["gauges"] == {"tgi_queue_size": {"mean": 4, "max": 4}}
    assert (scrape["queue"]["server"], max(filter(None, scrape["queue"]["waiting"]))) == ("TGI", 4)
    assert server.log[0].path == "/metrics?token=swordfish&k=opensesame"
    assert server.log[0].headers["authorization"] == "Basic bWU6aHVudGVyMg=="
    saved = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not [word for word in (b"hunter2", b"swordfish", b"opensesame") if word in saved]
    assert ab.load_result(tmp_path).extras["scrape"] == scrape


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (lambda exchange: exchange.reply(404), "status 404"),
        (lambda exchange: exchange.reply(302, headers={"Location": "/other"}), "status 302"),
        (lambda exchange: exchange.reply(200, b"<html>\xff</html>"), "no metrics"),
        (lambda exchange: exchange.reply(200, b"a 1\n" * 10_000), "is over"),
        (lambda exchange: (exchange.send(b"nonsense\r\n\r\n"), exchange.close()), "broken"),
        (lambda exchange: exchange.sleep(), "in time"),
    ],
)
async def test_a_page_that_cannot_be_read_is_one_warning(script, cause, monkeypatch):
    monkeypatch.setattr(limits, "SCRAPED_PAGE_BYTES", 10_000)
    monkeypatch.setattr(scraper, "LONGEST_READ_S", 0.1 if cause == "in time" else 30)
    with Server(script) as server:
        result = await ab.run_async(spec_of(f"{server.url}/?token=swordfish"), send=nothing)
    [warning] = warnings_of(result)
    assert cause in warning and "swordfish" not in warning
    assert (result.total.ok, result.extras) == (2, {})


async def test_a_scrape_that_hangs_holds_up_neither_the_load_nor_a_stop(monkeypatch):
    monkeypatch.setattr(scraper, "LONGEST_READ_S", 3600)
    caller, sent_during_hang = Caller(), []

    async def send(request):
        if len(server.log) > 1:
            sent_during_hang.append(request)
        if len(sent_during_hang) == 5:
            caller.stop_token.request()

    with Server(lambda it: it.sleep() if it.index else it.reply(200, b"a_total 1\n")) as server:
        spec = spec_of(server.url, stage=[{"rate": 50, "duration": 3600}])
        result = await asyncio.wait_for(ab.run_async(spec, send=send, outputs=[caller]), 30)
    assert result.verdict.status == "interrupted"
    assert "miss the start or the end" in warnings_of(result)[0]


async def test_a_simulated_run_reads_the_simulator_and_never_the_address(server):
    result = await ab.run_async(spec_of(server.url), simulate=True)
    assert result.extras["scrape"]["run"]["counters"]["simulator_requests_total"] == 2
    await ab.run_async(spec_of(server.url), simulate=True, send=nothing)
    assert server.connections == 0


async def test_damaged_extras_are_refused_and_a_programs_own_are_left_alone(server, tmp_path):
    server.script = lambda exchange: exchange.reply(200, b"a_total %d\n" % exchange.index)
    result = await ab.run_async(spec_of(server.url), send=nothing, out=tmp_path)
    assert [table.title for table in server_tables(result)] == ["Server counters"]
    saved = json.loads((path := tmp_path / "result.json").read_bytes())
    saved["extras"] = {"scrape": saved["extras"]["scrape"] | {"stages": 3}, "scaling": [1]}
    path.write_text(json.dumps(saved), "utf-8")
    with pytest.raises(ab.ResultError, match=r"extras\.scrape\.stages"):
        ab.load_result(tmp_path)
    del saved["spec"]["report"]["scrape"]
    path.write_text(json.dumps(saved), "utf-8")
    foreign = ab.load_result(tmp_path)
    assert server_tables(foreign) == server_findings(foreign) == []


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"report": {"scrape": "host:8000"}}, "must be an http://"),
        ({"report": {"scrape": "${NOT_SET_HERE}"}}, "export NOT_SET_HERE"),
        ({"report": {"scaling": True}, "target": {"url": "http://127.0.0.1:9"}}, "not a url"),
        ({"simulator": {"scale_to": 100}}, "no scale_after"),
        ({"simulator": {"scale_after": 0}}, "no scale_to"),
        ({"simulator": {"scale_after": 1, "scale_to": 8}}, "below its 64 workers"),
    ],
)
def test_a_wrong_key_is_refused(tables, message, refused):
    assert message in refused(**tables)
