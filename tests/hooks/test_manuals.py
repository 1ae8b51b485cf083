"""Our side of each example in docs/locust.md, and the program in docs/hooks.md."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

import asyncbench as ab

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def shop(exchange):
    answer = {"token": f"t{exchange.index}", "ids": [exchange.index]}
    exchange.reply(200, json.dumps(answer).encode())


@pytest.fixture
def run(tmp_path, server):
    for _, text in blocks("locust.md"):
        if named := re.match(r"# (\w+\.(?:py|toml))\n", text):
            (tmp_path / named[1]).write_text(text, encoding="utf-8")
    server.script = shop

    def run(name, **overrides):
        overrides = overrides or {"stage": {"users": 4, "requests_per_user": 3}}
        return ab.run(ab.load_spec(tmp_path / name, {"target.url": server.url, **overrides}))

    return run


def test_weighted_tasks(run, server):
    run("weighted.toml", stage={"users": 4, "requests": 400}, load={"seed": 1})

    sent = Counter(each.path for each in server.log)
    assert (sent["/search"], sent.total()) == (pytest.approx(300, abs=30), 400)


def test_a_sequence(run, server):
    run("sequence.toml")

    ranked = [json.loads(each.body)["ids"][0] for each in server.log if each.path == "/rank"]
    assert sorted(ranked) == [each.index for each in server.log if each.path == "/search"]
    assert len(ranked) == 12


def test_on_start(run, server):
    run("login.toml")

    logins = [f"t{each.index}" for each in server.log if each.path == "/login"]
    used = Counter(each.headers["x-token"] for each in server.log if each.path == "/search")
    assert (len(logins), used) == (4, dict.fromkeys(logins, 3))


def test_catch_response(run, server):
    replies = [(200, b'{"ids": [1]}'), (200, b'{"ids": []}'), (404, b""), (500, b"")]
    server.script = lambda exchange: exchange.reply(*replies[exchange.index % 4])
    total = run("catch.toml").total

    assert (total.ok, total.outcomes["bad_response"], total.outcomes["http_error"]) == (6, 3, 3)


def test_a_custom_shape(run):
    result = run("shape.toml", **{"stage.duration": 0.4, "load.think": 0.1})

    assert [stage.users for stage in result.stages] == [10, 40, 10]
    assert all(stage.ok for stage in result.stages)


def test_the_manual_of_hooks(capsys):
    exec("\n".join(text for language, text in blocks("hooks.md") if language == "python"), {})

    first, second = (line.split() for line in capsys.readouterr().out.splitlines())
    assert (first[1], second[0]) == ("5.0", "20")
