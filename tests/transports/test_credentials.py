import asyncio
import calendar
import json
import os
import sys
import time
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from asyncbench import StartError
from tests.support.cli import asyncbench
from tests.support.figures import codes, errors, outcomes
from tests.support.server import Server, server_tls
from tests.support.signatures import authorization, is_well_signed
from tests.transports.loading import in_turn

ISSUER = Path(__file__).with_name("issue_keys.py")


@pytest.fixture
def config(monkeypatch, tmp_path):
    """Writes the AWS config file, whose profiles are then the only source of keys and region."""
    path = tmp_path / "config"
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(path))

    def write(**profiles):
        sections = (
            f"[{name if name == 'default' else f'profile {name}'}]\n"
            + "".join(f"{key} = {value}\n" for key, value in settings.items())
            for name, settings in profiles.items()
        )
        path.write_text("".join(sections), encoding="utf-8")

    return write


def static(key, region="eu-west-1"):
    return {"aws_access_key_id": key, "aws_secret_access_key": f"{key}-secret", "region": region}


@pytest.fixture
def issuer(config, tmp_path):
    """Sets up a credential_process, and gives a way to list the processes that it ran as."""

    def set_up(life_s, later):
        log = tmp_path / "issued"
        command = f'"{sys.executable}" -IS "{ISSUER}" "{log}" {life_s} {later}'
        config(default={"credential_process": command, "region": "eu-west-1"})
        return lambda: list(map(int, log.read_text(encoding="utf-8").split()))

    return set_up


def refusing_old_keys(exchange):
    key = authorization(exchange)["key"]
    is_fresh = time.time() < float(key.partition("-")[2])
    if is_fresh and is_well_signed(exchange, f"{key}-secret"):
        exchange.reply()
    else:
        exchange.refuse(403, "ExpiredTokenException", "The security token is expired")


def keys_seen(server):
    return list(dict.fromkeys(authorization(each)["key"] for each in server.log))


def test_keys_region_and_address_are_found_as_boto3_finds_them(default, config, monkeypatch):
    with Server() as server:
        config(default=static("plain"), team=static("team", "ap-south-1"), other=static("other"))
        monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", server.url)
        default(None, in_turn(1))
        monkeypatch.setenv("AWS_PROFILE", "team")
        default(None, in_turn(1))
        monkeypatch.setenv("AWS_REGION", "us-west-2")
        default(None, in_turn(1), target={"profile": "other"})
    assert [authorization(each).group("key", "region") for each in server.log] == [
        ("plain", "eu-west-1"),
        ("team", "ap-south-1"),
        ("other", "us-west-2"),
    ]
    assert is_well_signed(server.log[1], "team-secret")


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"region": "eu-west-1"}, "No AWS credentials were found.*--simulate"),
        ({"aws_access_key_id": "a", "aws_secret_access_key": "b"}, "No AWS region is set"),
        (static("a", "eu west"), "SageMaker's address.*eu west.*Check the region"),
        ({"aws_access_key_id": "a", "region": "eu-west-1"}, "missing: aws_secret_access_key"),
        (static("a") | {"aws_session_token": "one\n  two"}, "line break"),
        ({"credential_process": "no-such-helper", "region": "eu-west-1"}, "Cannot get AWS cred"),
    ],
)
def test_a_profile_that_cannot_work_says_why(default, config, profile, message):
    config(default=profile)
    with Server() as server, pytest.raises(StartError, match=message):
        default(server.url, in_turn(1))
    assert server.connections == 0


def test_an_unknown_profile_is_named(default):
    with Server() as server, pytest.raises(StartError, match=r"\(typo\) could not be found"):
        default(server.url, in_turn(1), target={"profile": "typo"})


def test_short_lived_keys_are_renewed_without_a_gap(either, issuer):
    issued = issuer(3, "slow")
    with Server(refusing_old_keys) as server:
        result = either(server.url, {"rate": 25, "duration": "3.6s"})
    assert outcomes(result.total) == {"ok": 90}
    assert 2 <= len(keys_seen(server)) <= len(issued()) <= 6
    # Each renewal takes 0.4 s, and had the load waited for them, every one would leave a gap.
    gaps = [b.at - a.at for a, b in pairwise(server.log) if keys_differ(a, b)]
    assert min(gaps) < 0.4


def test_a_credential_process_works_on_a_loop_that_has_no_subprocesses(
    default, issuer, monkeypatch
):
    async def unsupported(*arguments, **options):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.SelectorEventLoop, "subprocess_exec", unsupported)
    issued = issuer(3600, "slow")
    with Server(refusing_old_keys) as server:
        assert outcomes(default(server.url, in_turn(2)).total) == {"ok": 2}
    assert len(issued()) == 1


def keys_differ(a, b):
    return authorization(a)["key"] != authorization(b)["key"]


@pytest.mark.parametrize(("later", "cause"), [("fail", "SSO session"), ("hang", "no answer")])
def test_keys_that_run_out_stop_the_run_and_keep_its_results(default, issuer, later, cause):
    issued = issuer(2.5, later)
    with Server(refusing_old_keys) as server:
        result = default(server.url, {"rate": 20, "duration": "60s"})
    assert (result.verdict.status, result.total.requests) == ("inconclusive", len(server.log))
    [reason] = [note for note in result.verdict.reasons if note.code == "credentials_expired"]
    assert cause in reason.message
    assert "Log in again" in reason.message
    assert "pa55word" not in reason.message
    assert len(issued()) < 10
    assert not any(map(psutil.pid_exists, issued()))


def expiring_after(count, on_expiry=lambda: None):
    def script(exchange):
        if exchange.index == count:
            on_expiry()
        if exchange.index >= count and authorization(exchange)["key"] == "first":
            exchange.refuse(403, "ExpiredTokenException", "The security token is expired")
        else:
            exchange.reply()

    return script


def test_static_keys_that_the_server_calls_expired_stop_the_run(default, config):
    config(default=static("first"))
    with Server(expiring_after(5)) as server:
        result = default(server.url, {"rate": 20, "duration": "60s"})
    assert (result.verdict.status, result.total.ok) == ("inconclusive", 5)
    assert "credentials_expired" in codes(result.verdict.reasons)
    assert result.total.requests == len(server.log) < 600


def test_static_keys_that_were_replaced_in_the_file_are_picked_up(default, config):
    config(default=static("first"))
    with Server(expiring_after(5, lambda: config(default=static("second")))) as server:
        result = default(server.url, {"rate": 20, "duration": "3.5s"})
    assert keys_seen(server) == ["first", "second"]
    assert result.total.requests == 70
    assert "credentials_expired" not in codes(result.verdict.reasons)


def test_an_assumed_role(either, config, monkeypatch):
    from moto.server import ThreadedMotoServer
    from moto.sts.models import sts_backends

    role = {"role_arn": "arn:aws:iam::123456789012:role/load", "source_profile": "base"}
    config(base=static("base"), load=role | {"duration_seconds": 900})
    sts = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    sts.start()
    sts_backends["123456789012"]["aws"].reset()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", "http://{}:{}".format(*sts.get_host_and_port()))
        with Server() as server:
            target = {"profile": "load", "region": "eu-west-1"}
            assert either(server.url, in_turn(20), target=target).total.ok == 20
    finally:
        sts.stop()
    [assumed] = sts_backends["123456789012"]["aws"].assumed_roles
    assert keys_seen(server) == [assumed.access_key_id]
    assert server.log[0].headers["x-amz-security-token"] == assumed.session_token
    assert all(is_well_signed(each, assumed.secret_access_key) for each in server.log)


@pytest.mark.skipif(os.name == "nt", reason="the prompt there is the console's")
def test_the_command_explains_a_profile_that_prompts_for_mfa(config, tmp_path):
    role = {"role_arn": "arn:aws:iam::1:role/r", "source_profile": "base", "mfa_serial": "serial"}
    config(base=static("base"), default=role | {"region": "eu-west-1"})
    ran = asyncbench("run", "--endpoint-name", "demo", "-u", 1, "--requests", 1, cwd=tmp_path)
    assert ran.returncode == 4
    assert "export-credentials" in ran.stderr
    assert "Enter MFA code" not in ran.stderr


def signed_at(exchange):
    return calendar.timegm(time.strptime(exchange.headers["x-amz-date"], "%Y%m%dT%H%M%SZ"))


def test_a_retry_is_signed_when_it_is_sent(default):
    def script(exchange):
        if exchange.index == 0:
            exchange.sleep(1.05)
        exchange.reply(200 if exchange.index else 503)

    with Server(script) as server:
        assert default(server.url, in_turn(1), load={"retries": 1}).total.ok == 1
    assert signed_at(server.log[1]) > signed_at(server.log[0])
    assert is_well_signed(server.log[1])


def test_a_request_that_waited_for_a_connection_is_signed_after_the_wait(default):
    def shake_hands_slowly(*_):
        if server.log:
            time.sleep(1.05)

    def script(exchange):
        exchange.reply(headers={"Connection": "close"})

    context = server_tls()
    context.sni_callback = shake_hands_slowly
    with Server(script, tls=context) as server:
        result = default(server.url, in_turn(2))
    assert signed_at(server.log[1]) > signed_at(server.log[0])
    assert result.total.lag_ms.max < 1000 < result.total.latency_ms.max


def test_a_skewed_clock_is_named(either):
    skew = (403, "InvalidSignatureException", "Signature expired: 1 is now earlier than 2")
    with Server(lambda e: e.refuse(*skew)) as server:
        with pytest.raises(StartError, match="clock is skewed"):
            either(server.url, in_turn(3))
        server.script = lambda e: e.refuse(*skew) if e.index > 3 else e.reply()
        result = either(server.url, in_turn(3))
    assert errors(result) == {("http_error", *skew[:2]): 2}
    assert "clock_skew" in codes(result.verdict.warnings)
    assert "testing-secret" not in json.dumps(result.to_dict())
