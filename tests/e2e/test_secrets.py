"""No output holds a secret, even when the server sends every one of them back."""

import base64
import os

import pytest

import asyncbench
from asyncbench.reports.formats import FORMATS, write_report
from tests.e2e.runs import sets
from tests.support import cli
from tests.support.server import Server

# Each secret holds this word, so that any part or spelling of one is found by one search.
MARK = "hush"
VARIABLES = {
    "AWS_ACCESS_KEY_ID": f"AKIA{MARK}ID",
    "AWS_SECRET_ACCESS_KEY": f"{MARK}/secret+key",
    "AWS_SESSION_TOKEN": f"{MARK}/token+{'t' * 700}{MARK}==",
    "TENANT": f"{MARK}-from-the-environment",
}
HEADERS = {
    "request.body": "{}",
    "request.headers.X-Api-Key": f"{MARK}-api-key",
    "request.headers.Cookie": f"id={MARK}-cookie",
    "request.headers.X-Tenant": "${TENANT}",
}
PROXY_LOGIN = f"me:{MARK}-proxy"
USER_LOGIN = f"me:{MARK}-password"
FORBIDDEN = [
    MARK,
    *(base64.b64encode(each.encode()).decode() for each in (PROXY_LOGIN, USER_LOGIN)),
]


def echo(exchange, status=500):
    """One header at a time, since only the start of a message is kept."""
    lines = exchange.head.decode().split("\r\n")[:-2]
    at = exchange.index % (len(lines) + 1)
    said = lines[at] if at < len(lines) else " ".join([*VARIABLES.values(), PROXY_LOGIN])
    exchange.refuse(status, f"Echo{at}", said)


def assert_silent(folder, *texts):
    files = [path.read_text(encoding="utf-8") for path in folder.rglob("*") if path.is_file()]
    for text in (*texts, *files):
        found = [text[max(0, at - 80) : at + 40] for at in map(text.find, FORBIDDEN) if at >= 0]
        assert found == []


def through_a_proxy(server, transport="native"):
    """The server is its own proxy, so it also sees the proxy's password."""
    env = os.environ | VARIABLES | {"HTTP_PROXY": f"http://{PROXY_LOGIN}@127.0.0.1:{server.port}"}
    target = {"endpoint": "mme", "endpoint_url": server.url, "transport": transport}
    return env, sets(HEADERS | {f"target.{key}": value for key, value in target.items()})


def run_and_render(flags, env, folder):
    load = ["-u1", "--requests=30", "--out=out", "--csv=old", "--set=report.samples=true"]
    done = cli.asyncbench("run", *load, *flags, cwd=folder, env=env)
    assert done.returncode == 1, done.stderr
    result = asyncbench.load_result(folder / "out")
    for name in FORMATS:
        write_report(result, name, folder / name)
    assert any("***" in error.message for error in result.error_details)
    assert_silent(folder, done.stdout, done.stderr)


@pytest.mark.parametrize("transport", ["native", "aiobotocore"])
def test_a_signed_run_through_a_proxy(transport, tmp_path):
    with Server(echo) as server:
        env, flags = through_a_proxy(server, transport)
        run_and_render(flags, env, tmp_path)
    seen = server.log[0].headers
    assert seen["x-amz-security-token"] == VARIABLES["AWS_SESSION_TOKEN"]
    assert seen["x-tenant"] == VARIABLES["TENANT"]
    assert FORBIDDEN[1] in seen["proxy-authorization"]


def test_a_url_with_a_password_and_a_token(tmp_path):
    def echo_what_it_got(exchange):
        lines = exchange.head.decode().split("\r\n")[:-2]
        exchange.refuse(500, f"Echo{exchange.index}", lines[exchange.index % len(lines)])

    with Server(echo_what_it_got) as server:
        url = f"http://{USER_LOGIN}@127.0.0.1:{server.port}/?token={MARK}-query"
        run_and_render(["--url", url, *sets(HEADERS)], os.environ | VARIABLES, tmp_path)
    assert FORBIDDEN[2] in server.log[0].headers["authorization"]


@pytest.mark.parametrize("arguments", [["run", "a.toml"], ["check", "a.toml", "--probe"]])
def test_a_refusal_that_quotes_the_whole_request(arguments, tmp_path):
    (tmp_path / "a.toml").write_text("stage = [{ users = 1, requests = 2 }]", encoding="utf-8")

    def refuse(exchange):
        exchange.refuse(403, "InvalidSignatureException", exchange.head.decode())

    with Server(refuse) as server:
        env, flags = through_a_proxy(server)
        done = cli.asyncbench(*arguments, *flags, cwd=tmp_path, env=env)
    assert done.returncode == 4
    assert "***" in done.stdout + done.stderr
    assert_silent(tmp_path, done.stdout, done.stderr)


async def test_a_secret_sent_back_as_a_code_a_variant_or_garbage(tmp_path):
    def odd_echo(exchange):
        key = exchange.headers["x-api-key"]
        match exchange.index:
            case 0:
                exchange.reply(200, headers={"x-Amzn-Invoked-Production-Variant": key})
            case 1:
                exchange.refuse(500, key)
            case _:
                exchange.send(f"{key} is not HTTP\r\n\r\n".encode())

    with Server(odd_echo) as server:
        spec = asyncbench.Spec.from_dict(
            {
                "target": {"endpoint": "mme", "endpoint_url": server.url},
                "request": {"body": "{}", "headers": {"X-Api-Key": f"{MARK}-api-key"}},
                "stage": {"users": 1, "requests": 3},
            }
        )
        result = await asyncbench.run_async(spec)
    assert (result.total.ok, result.total.errors) == (1, 2)
    result.save(tmp_path)
    assert_silent(tmp_path)


def test_mistakes_beside_a_secret_do_not_quote_it(tmp_path):
    with Server() as server:
        flags = [
            f"--url=ftp://{USER_LOGIN}@127.0.0.1:{server.port}",
            *sets({"request.headers.Authorization": f"Bearer {MARK}\r\n"}),
            *sets({"target.proxy": f"socks9://{PROXY_LOGIN}@127.0.0.1:{server.port}"}),
        ]
        done = cli.asyncbench("run", "-u1", "-t1", *flags, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 3)
    assert_silent(tmp_path, done.stderr)
