"""Signatures as botocore makes them."""

import re

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]+)/\d{8}/(?P<region>[^/]+)/sagemaker/aws4_request, "
    r"SignedHeaders=(?P<names>[^,]+), Signature=(?P<signature>[0-9a-f]{64})"
)


def authorization(exchange):
    """Its parts: key, region, names and signature."""
    return _AUTHORIZATION.fullmatch(exchange.headers["authorization"])


def botocore_signature(url, headers, body, secret, region):
    """`headers` hold x-amz-date."""
    request = AWSRequest("POST", url, headers, body)
    request.context["timestamp"] = headers["x-amz-date"]
    auth = SigV4Auth(Credentials("unused", secret), "sagemaker", region)
    return auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)


def is_well_signed(exchange, secret="testing-secret"):
    claimed, headers = authorization(exchange), exchange.headers
    signed = {name: headers[name] for name in claimed["names"].split(";")}
    must_be_signed = {"host", *(name for name in headers if name.startswith("x-amz"))}
    url = f"http://{headers['host']}{exchange.path}"
    right = botocore_signature(url, signed, exchange.body, secret, claimed["region"])
    return must_be_signed <= set(signed) and claimed["signature"] == right
