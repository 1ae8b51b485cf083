import calendar
import hashlib
import time

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from asyncbench.simulator.faults import Fault
from asyncbench.simulator.signatures import Verifier

PATH = "/endpoints/demo/invocations"


def signed(key_id="known", secret="secret", service="sagemaker"):
    request = AWSRequest("POST", f"http://localhost{PATH}", {"Model": "é  1"}, b"body")
    SigV4Auth(Credentials(key_id, secret, "token"), service, "eu-west-1").add_auth(request)
    return {"Host": "localhost", **request.headers}


def verify(verifier, headers, *, path=PATH, body=b"body", now=None):
    raw = tuple((name.encode(), value.encode()) for name, value in headers.items())
    try:
        return verifier.verify(path, raw, hashlib.sha256(body).hexdigest(), now or time.time())
    except Fault as fault:
        return f"{fault.status} {fault.code}: {fault.body['message']}"


@pytest.fixture
def verifier():
    return Verifier({"known": "secret"}, accept_unknown_keys=False)


def test_a_verified_signature_does_not_vouch_for_a_changed_request(verifier):
    headers, now = signed(), time.time()
    assert verify(verifier, headers, now=now) == "eu-west-1"
    for answer in (
        verify(verifier, headers, now=now, body=b"other"),
        verify(verifier, headers, now=now, path="/endpoints/other/invocations"),
        verify(verifier, headers | {"Model": "2"}, now=now),
        verify(verifier, headers | {"Host": "localhost:1"}, now=now),
        verify(verifier, headers | {"X-Amz-Security-Token": "other"}, now=now),
    ):
        assert answer.startswith("403 InvalidSignatureException: The request signature we")


def test_a_signature_lasts_five_minutes_either_way(verifier):
    headers = signed()
    at = calendar.timegm(time.strptime(headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ"))
    assert verify(verifier, headers, now=at + 300) == "eu-west-1"
    assert "InvalidSignatureException: Signature expired" in verify(verifier, headers, now=at + 301)
    assert verify(verifier, headers, now=at - 300) == "eu-west-1"
    assert "Signature not yet current" in verify(verifier, headers, now=at - 301)


@pytest.mark.parametrize("accept_unknown_keys", [False, True])
def test_a_malformed_signature_is_refused_whoever_sends_it(accept_unknown_keys):
    verifier = Verifier({"known": "secret"}, accept_unknown_keys=accept_unknown_keys)
    assert "MissingAuthenticationToken" in verify(verifier, {"Host": "localhost"})
    assert "IncompleteSignature" in verify(verifier, signed() | {"Authorization": "Bearer x"})
    assert "IncompleteSignature" in verify(verifier, signed() | {"X-Amz-Date": "today"})
    assert "correct service: 'sagemaker'" in verify(verifier, signed(service="s3"))
