import re
import time

from hypothesis import given
from hypothesis import strategies as st

from asyncbench.core.bodies.base import Body
from asyncbench.core.call import Call
from asyncbench.core.plan import Plan, PlanMetadata, PlannedTarget, RequestKind
from asyncbench.core.units import SECOND
from asyncbench.wire.address import Address
from asyncbench.wire.encoder import Encoder
from asyncbench.wire.sigv4 import Credentials
from tests.support.signatures import botocore_signature

NEW_YEAR_NS = 1_735_689_600 * SECOND
AWS = "https://runtime.sagemaker.us-east-1.amazonaws.com"


def encoder_for(keys, headers=(), body=b"{}", model="m1.tar.gz", url=AWS, region="us-east-1"):
    kind = RequestKind("request", (Body(body),), headers=tuple(headers))
    plan = Plan(
        PlanMetadata("run", {}, (), ("request",), (model,)), PlannedTarget("demo"), (kind,), seed=0
    )
    return Encoder(plan, Address.parse(url), None, region, keys)


def encode(encoder, unix_ns, now=0):
    first, rest, _ = encoder.encode(Call(), now, unix_ns)
    head, _, body = (first + rest).partition(b"\r\n\r\n")
    request_line, *lines = head.decode().split("\r\n")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    return request_line.split(" ")[1], headers, body


def test_a_signature_that_botocore_made():
    encoder = encoder_for(
        Credentials("testing", "testing", "tok"), [("Content-Type", "application/json")]
    )
    assert encode(encoder, NEW_YEAR_NS)[1]["authorization"] == (
        "AWS4-HMAC-SHA256 Credential=testing/20250101/us-east-1/sagemaker/aws4_request, "
        "SignedHeaders=content-type;host;x-amz-date;x-amz-security-token;"
        "x-amzn-sagemaker-target-model, "
        "Signature=634fa3e62237b712473f1d45d1bb7bca9ecba8fbcb4b470da6838609e03c3745"
    )


values = st.text(st.characters(exclude_categories=["Cc", "Cs"], include_characters=" \t"))
secrets = st.text("abcXYZ019+/=", min_size=1)
names = st.text("aZ9-_.!~", min_size=1).map("X-{}".format) | st.sampled_from(
    ["Accept", "User-Agent", "Traceparent", "X-Amzn-Trace-Id", "X-Amz-Date-2", "Baggage", "Zed"]
)
urls = st.builds(
    "{}{}".format,
    st.sampled_from([AWS, f"{AWS}:443", "http://Host.test:80", "http://[::1]:81", "https://h:80"]),
    st.sampled_from(["", "/", "/stage", "/a%20b/c:d", "/a//b", "/a/../b/."]),
)


@given(
    keys=st.builds(Credentials, secrets, secrets, st.none() | secrets),
    headers=st.dictionaries(names, values, max_size=5),
    body=st.builds(bytes.__mul__, st.binary(), st.sampled_from([1, 40_000])),
    model=values,
    url=urls,
    region=st.sampled_from(["us-east-1", "cn-north-1"]),
    unix_ns=st.integers(0, 2**32 * SECOND),
)
def test_signatures_equal_botocores(keys, headers, body, model, url, region, unix_ns):
    encoder = encoder_for(keys, headers.items(), body, model, url, region)
    path, sent, sent_body = encode(encoder, unix_ns)
    assert (sent_body, sent.pop("content-length")) == (body, str(len(body)))
    assert sent["x-amz-date"] == time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(unix_ns // SECOND))
    assert sent.get("x-amz-security-token") == keys.token
    del sent["host"]  # botocore makes its own from the URL
    signature = sent.pop("authorization").rpartition("=")[2]
    origin = re.match(r"\w+://[^/]+", url)[0]
    assert signature == botocore_signature(origin + path, sent, body, keys.secret_key, region)


def test_a_finished_request_is_kept_for_its_second_and_its_keys_only():
    encoder = encoder_for(Credentials("old", "secret", "old-token"))
    encode(encoder, NEW_YEAR_NS - SECOND // 4, now=5 * SECOND)
    assert (list(encoder.ready), encoder.fresh_until) == ([0], 5 * SECOND + SECOND // 4)
    later = encoder.fresh_until
    assert "=old/20250101/" in encode(encoder, NEW_YEAR_NS, later)[1]["authorization"]
    encoder.set_credentials(Credentials("new", "secret", "new-token"))
    assert encoder.fresh_until <= later
    headers = encode(encoder, NEW_YEAR_NS, later)[1]
    assert "=new/20250101/" in headers["authorization"]
    assert headers["x-amz-security-token"] == "new-token"
