"""TLS, proxies and name look-ups."""

import errno
import json
import socket
import ssl
import time
from contextlib import ExitStack

import pytest

from asyncbench import StartError
from asyncbench.transports.http import pool
from asyncbench.transports.http.dialer import Dialer
from tests.support.cli import asyncbench
from tests.support.figures import errors, outcomes
from tests.support.proxy import proxy_to
from tests.support.server import Server, answer_after, ca_bundle, server_tls
from tests.support.signatures import is_well_signed
from tests.transports.loading import can_listen_on, closing, in_turn, raw

LOGIN, LOGIN_IN_URL = "me:p@ss/w0rd", "me:p%40ss%2Fw0rd"
LOGIN_SPELLINGS = ("w0rd", "bWU6cEBzcy93MHJk")
NO_BUNDLE = {"ca_bundle": None}


def with_login(proxy, login=LOGIN_IN_URL):
    return proxy.url.replace("://", f"://{login}@")


def no_such_name():
    raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")


def test_the_trust_store_is_loaded_once_for_many_users(either, monkeypatch):
    loaded, load = [], ssl.SSLContext.load_verify_locations

    def counting(context, *arguments, **options):
        loaded.append(str((arguments, options)))
        load(context, *arguments, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", counting)
    monkeypatch.setenv("AWS_CA_BUNDLE", either.ca_bundle)
    with Server(answer_after(0.2), tls=server_tls()) as server:
        result = either(server.url, {"users": 100, "requests_per_user": 1}, target=NO_BUNDLE)
    assert result.total.ok == len(server.log) == 100
    assert len(loaded) == 1
    assert "private-ca.pem" in loaded[0]


def test_a_certificate_that_is_not_right_stops_the_start_unless_verify_is_off(either, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "")
    with Server(tls=server_tls("other.test")) as server:
        with pytest.raises(StartError, match=r"certificate of https://127.*target\.ca_bundle"):
            either(server.url, in_turn(1), target=NO_BUNDLE)
        with pytest.raises(StartError, match=r"mismatch.*host name that the certificate lists"):
            either(server.url, in_turn(1))
        assert server.log == []
        assert either(server.url, in_turn(1), target=NO_BUNDLE | {"verify": False}).total.ok == 1


def test_a_bundle_that_cannot_be_read_is_named(default, monkeypatch, tmp_path):
    (tmp_path / "notes.txt").write_text("no certificate", encoding="utf-8")
    with Server(tls=server_tls()) as server:
        for name in ("missing.pem", "notes.txt"):
            monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / name))
            with pytest.raises(StartError, match=f"Cannot load the CA bundle .*{name}"):
                default(server.url, in_turn(1), signed=False, target=NO_BUNDLE)


def test_a_start_that_fails_names_the_phase(client, name_server):
    with Server(idle=0.05) as server, pytest.raises(StartError, match="speaks TLS on that port"):
        client(server.url.replace("http:", "https:"), in_turn(1))
    with pytest.raises(StartError, match=f"{server.port}: Connection refused. Check that the tar"):
        client(server.url, in_turn(1))
    name_server.answer = no_such_name
    with pytest.raises(StartError, match=r"target\.test.*not known\. Check the host name"):
        client("http://target.test", in_turn(1))


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_tls_sessions_are_resumed(default, version):
    context = server_tls()
    context.maximum_version = version
    with Server(closing, tls=context) as server:
        assert default(server.url, in_turn(4), signed=False).total.ok == 4
    assert [each.is_resumed for each in server.log[:2]] == [False, True]


@pytest.mark.skipif(not can_listen_on("::1"), reason="needs IPv6 loopback")
def test_ipv6(client):
    with Server(host="::1", tls=server_tls()) as server:
        assert client(server.url, in_turn(1)).total.ok == 1
    assert server.log[0].headers["host"] == f"[::1]:{server.port}"
    assert is_well_signed(server.log[0])


def test_https_goes_through_the_proxy_unless_exempt(client, monkeypatch):
    with Server(tls=server_tls()) as server, Server(proxy_to(server, LOGIN)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", with_login(proxy))
        assert client(server.url, {"users": 2, "requests": 6}).total.ok == 6
        assert {(e.method, e.path) for e in proxy.log} == {("CONNECT", f"127.0.0.1:{server.port}")}
        tunnels = len(proxy.log)
        assert server.connections == tunnels
        monkeypatch.setenv("NO_PROXY", "example.test, 127.0.0.1")
        assert client(server.url, in_turn(1)).total.ok == 1
    assert len(proxy.log) == tunnels
    assert all(map(is_well_signed, server.log))
    assert not any("proxy-authorization" in each.headers for each in server.log)


def test_http_is_forwarded_by_the_proxy_which_looks_up_the_name(either, monkeypatch, name_server):
    name_server.answer = no_such_name
    with Server(closing) as server, Server(proxy_to(server, LOGIN)) as proxy:
        monkeypatch.setenv("http_proxy", with_login(proxy))
        assert either("http://target.test", in_turn(2)).total.ok == 2
    assert [e.path for e in proxy.log] == ["http://target.test/endpoints/demo/invocations"] * 2
    assert [is_well_signed(each) for each in server.log] == [True, True]


def test_the_spec_may_name_a_proxy_that_itself_speaks_tls(every):
    with Server(tls=server_tls()) as server, Server(proxy_to(server), tls=server_tls()) as proxy:
        result = every(
            server.url, in_turn(3), target={"proxy": proxy.url}, request={"random": "1MB"}
        )
    assert outcomes(result.total) == {"ok": 3}
    assert len({each.connection for each in server.log}) == 1
    assert server.connections == len(proxy.log)
    assert all(map(is_well_signed, server.log))


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_a_proxy_that_refuses_stops_the_start_without_showing_the_password(either, secure):
    with (
        Server(tls=secure and server_tls()) as server,
        Server(proxy_to(server, "me:other")) as proxy,
        pytest.raises(StartError, match=r"407.*another user name or password") as caught,
    ):
        either(server.url, in_turn(30), target={"proxy": with_login(proxy)})
    assert not any(spelling in str(caught.value) for spelling in LOGIN_SPELLINGS)
    assert server.connections == 0


def test_a_proxy_that_fails_later_is_blamed(either):
    def script(exchange):
        proxy.script = lambda e: e.reply(503)
        closing(exchange)

    with Server(script, tls=server_tls()) as server, Server(proxy_to(server)) as proxy:
        result = either(server.url, in_turn(3), target={"proxy": proxy.url})
    assert errors(result) == {("connection_error", None, "proxy"): 2}
    assert "answered CONNECT with status 503" in result.error_details[0].message


def test_a_proxy_that_is_of_no_use_is_named(default, monkeypatch):
    with Server(tls=server_tls()) as server, Server(raw(b"SSH-2.0\r\n\r\n")) as proxy:
        with pytest.raises(StartError, match="something other than HTTP"):
            default(server.url, in_turn(1), signed=False, target={"proxy": proxy.url})
        monkeypatch.setenv("HTTPS_PROXY", with_login(proxy).replace("http", "socks5"))
        with pytest.raises(StartError, match=r"^HTTPS_PROXY cannot be used: it must begin with"):
            default(server.url, in_turn(1), signed=False)


def test_the_command_writes_no_secret_and_exits_4_on_an_unknown_ca(monkeypatch, tmp_path):
    def echo(exchange):
        exchange.reply(500 if exchange.index % 2 else 200, exchange.head + LOGIN.encode())

    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-t0ken")
    command = ("run", "--endpoint-name", "demo", "-u", 1, "--requests", 4)
    with Server(echo, tls=server_tls()) as server, Server(proxy_to(server, LOGIN)) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("HTTPS_PROXY", with_login(proxy))
        refused = asyncbench(*command, cwd=tmp_path)
        monkeypatch.setenv("AWS_CA_BUNDLE", ca_bundle(tmp_path))
        ran = asyncbench(*command, "--set", "report.samples=true", "--out", "out", cwd=tmp_path)
    assert refused.returncode == 4
    assert "certificate" in refused.stderr
    assert "ca_bundle" in refused.stderr
    files = {path.name: path.read_text(encoding="utf-8") for path in (tmp_path / "out").iterdir()}
    assert json.loads(files["result.json"])["total"]["ok"] == 2
    for text in (refused.stderr, ran.stdout, ran.stderr, *files.values()):
        for secret in (*LOGIN_SPELLINGS, "session-t0ken", "testing-secret"):
            assert secret not in text


@pytest.mark.skipif(not can_listen_on("127.0.0.2"), reason="needs all of 127.0.0.0/8")
def test_connections_are_spread_over_the_addresses_and_follow_a_change(either, name_server):
    with ExitStack() as stack:
        first = stack.enter_context(Server(closing))
        second, third = (
            stack.enter_context(Server(closing, host=host, port=first.port))
            for host in ("127.0.0.2", "127.0.0.3")
        )
        name_server.answer = lambda: [
            each.host for each in ((first, second) if len(first.log) < 3 else (third,))
        ]
        url = f"http://target.test:{first.port}"
        result = either(url, in_turn(20), load={"think": "30ms"})
    assert result.total.ok == len(first.log) + len(second.log) + len(third.log) == 20
    assert abs(len(first.log) - len(second.log)) <= 1
    assert max(first.log[-1].at, second.log[-1].at) < third.log[0].at


@pytest.mark.parametrize("trouble", [no_such_name, lambda: time.sleep(1) or ["127.0.0.1"]])
def test_a_name_server_in_trouble_does_not_hold_up_the_load(default, name_server, trouble):
    with Server(closing) as server:
        name_server.answer = lambda: trouble() if server.log else ["127.0.0.1"]
        url = f"http://target.test:{server.port}"
        result = default(url, in_turn(5), signed=False, load={"think": "60ms", "timeout": "900ms"})
    assert outcomes(result.total) == {"ok": 5}


def test_an_address_that_cannot_be_used_is_never_blamed(default, name_server, monkeypatch):
    async def without_ipv6(dialer, address):
        if ":" in address:
            raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")
        return await connect_to(dialer, address)

    connect_to = Dialer._connect_to
    monkeypatch.setattr(Dialer, "_connect_to", without_ipv6)
    name_server.answer = lambda: ["::1", "127.0.0.1"]

    def last_words(exchange):
        if exchange.index == 2:
            server.stopped.set()
            time.sleep(0.2)
        closing(exchange)

    with Server(last_words) as server:
        result = default(f"http://target.test:{server.port}", in_turn(5), signed=False)
    assert errors(result) == {("connection_error", None, "connect"): 2}


def test_idle_connections_are_retired(default, monkeypatch):
    monkeypatch.setattr(pool, "_LONGEST_IDLE_NS", 100_000_000)
    with Server() as server:
        assert default(server.url, in_turn(2), signed=False, load={"think": "1.3s"}).total.ok == 2
    assert [each.connection for each in server.log] == [0, 1]


def test_a_handshake_that_hangs_costs_one_request(either):
    def hang_once(*_):
        if server.log and not hung:
            hung.append(True)
            server.stopped.wait()

    context, hung = server_tls(), []
    context.sni_callback = hang_once
    with Server(closing, tls=context) as server:
        result = either(server.url, in_turn(4), load={"timeout": "700ms"})
    assert errors(result) == {("timeout", None, "connecting"): 1}
    assert result.total.ok == len(server.log) == 3
