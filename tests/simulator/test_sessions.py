"""Sticky sessions, through real boto3."""

import asyncio
import json
import time
from datetime import datetime

import pytest

from asyncbench.simulator import sessions
from asyncbench.simulator.runtime import Runtime
from asyncbench.simulator.server import listening
from asyncbench.simulator.settings import Settings
from asyncbench.simulator.signatures import Verifier
from tests.simulator.clients import boto_client, invoke

INSTANT = {"latency": (0, 0), "load_time": 0, "token_time": 0}
CLOSE = b'{"requestType": "CLOSE"}'


@pytest.fixture
async def client(simulator):
    await simulator.reset(Settings(**INSTANT))
    client = boto_client(simulator.url)
    yield client
    client.close()


def open_session(client):
    return invoke(client, SessionId="NEW_SESSION")[2]["NewSessionId"].partition(";")[0]


def place(response):
    answer = json.loads(response["Body"])
    return answer.get("session_id"), answer.get("session_call")


def stream_headers(client, session_id, body=b"{}"):
    response = client.invoke_endpoint_with_response_stream(
        EndpointName="demo", Body=body, SessionId=session_id
    )
    assert list(response["Body"])
    return response["ResponseMetadata"]["HTTPHeaders"]


async def test_a_session_is_opened_used_and_closed(client):
    _, _, opened = invoke(client, SessionId="NEW_SESSION", Body=b'{"requestType": "NEW_SESSION"}')
    one, expires = opened["NewSessionId"].split("; Expires=")
    assert 1190 < datetime.fromisoformat(expires).timestamp() - time.time() <= 1200
    assert place(opened) == (one, 1)
    other = open_session(client)

    _, _, used = invoke(client, SessionId=one, Body=b'{"a": {"requestType": "CLOSE"}}')
    assert place(used) == (one, 2)
    assert not used.keys() & {"NewSessionId", "ClosedSessionId"}
    _, _, closed = invoke(client, SessionId=one, Body=CLOSE, TargetModel="m")
    assert (closed["ClosedSessionId"], place(closed)) == (one, (one, 3))

    status, code, refused = invoke(client, SessionId=one)
    assert (status, code) == (400, "ValidationError")
    assert refused["Error"]["Message"] == f"Session {one} is closed or has expired."
    assert place(invoke(client, SessionId=other)[2]) == (other, 2)


async def test_a_stream_uses_a_session_but_opens_none(client):
    assert "x-amzn-sagemaker-new-session-id" not in stream_headers(client, "NEW_SESSION")
    one = open_session(client)
    stream_headers(client, one)
    assert place(invoke(client, SessionId=one)[2]) == (one, 3)
    assert stream_headers(client, one, CLOSE)["x-amzn-sagemaker-closed-session-id"] == one
    with pytest.raises(client.exceptions.ValidationError, match="is closed"):
        stream_headers(client, one)


async def test_an_id_from_elsewhere_is_served_with_no_session(client):
    for session_id in ("recorded-1", "recorded-1", open_session(client)[:-12] + "f" * 12):
        status, _, response = invoke(client, SessionId=session_id, Body=CLOSE)
        assert (status, place(response)) == (200, (None, None))
        assert "ClosedSessionId" not in response


async def test_a_reset_closes_sessions_and_a_failure_opens_none(simulator, client):
    one = open_session(client)
    await simulator.reset(Settings(**INSTANT, error_rate=1))
    assert invoke(client, SessionId=one)[0] == 400
    status, _, failed = invoke(client, SessionId="NEW_SESSION")
    assert status == 424
    assert "x-amzn-sagemaker-new-session-id" not in failed["ResponseMetadata"]["HTTPHeaders"]


@pytest.mark.parametrize(
    ("limit", "value", "statuses"),
    [("MAX_OPEN", 2, [400, 200, 200]), ("LIFETIME_SECONDS", 0, [400, 400, 400])],
)
async def test_sessions_end_by_number_and_by_age(limit, value, statuses, monkeypatch):
    monkeypatch.setattr(sessions, limit, value)

    def use_three(client):
        ids = [open_session(client) for _ in range(3)]
        return [invoke(client, SessionId=each)[0] for each in ids]

    server = Runtime(Settings(**INSTANT), Verifier({}, accept_unknown_keys=True))
    async with listening(server, 0) as url:
        assert await asyncio.to_thread(use_three, boto_client(url)) == statuses
