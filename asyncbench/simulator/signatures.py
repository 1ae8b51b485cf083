"""Checks SigV4 signatures with botocore's signer, so that a fault in the client's own shows."""

import calendar
import functools
import re
import time
from collections.abc import Mapping
from types import SimpleNamespace

from botocore.auth import SIGV4_TIMESTAMP, SigV4Auth
from botocore.credentials import Credentials

from asyncbench.simulator.faults import Fault, refused

RawHeaders = tuple[tuple[bytes, bytes], ...]

_SERVICE = "sagemaker"
_SKEW_MINUTES = 5
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 +Credential=(?P<key_id>[^/]+)/(?P<day>\d{8})/(?P<region>[^/]+)"
    r"/(?P<service>[^/]+)/aws4_request, *SignedHeaders=(?P<names>[^, ]+),"
    r" *Signature=(?P<signature>[0-9a-f]{64})"
)


class _ReceivedHeaders(dict[str, list[str]]):
    """As much of a header map as the signer reads. botocore's own is several times slower."""

    get_all = dict.__getitem__


class _ReferenceSigner(SigV4Auth):  # type: ignore[misc]
    """Signs the headers that the caller chose, over a body that is already hashed."""

    def headers_to_sign(self, request: SimpleNamespace) -> object:
        return request.signed_headers

    def payload(self, request: SimpleNamespace) -> object:
        return request.body_hash


class Verifier:
    """Checks signatures against `secrets`, which maps key ids to secret keys."""

    def __init__(self, secrets: Mapping[str, str], *, accept_unknown_keys: bool) -> None:
        self._secrets = secrets
        self._accept_unknown_keys = accept_unknown_keys
        self._second = 0
        self._verified: dict[tuple[str, RawHeaders, str], str] = {}

    def verify(self, target: str, headers: RawHeaders, body_hash: str, now: float) -> str:
        """Gives the region that a POST was signed for, or raises the Fault that AWS would."""
        if int(now) != self._second:
            self._second = int(now)
            self._verified.clear()
        # A signature holds no nonce, so a load repeats the same few requests all through a second.
        request = (target, headers, body_hash)
        region = self._verified.get(request)
        if region is None:
            region = self._verified[request] = self._check(*request)
        return region

    def _check(self, target: str, raw_headers: RawHeaders, body_hash: str) -> str:
        headers = _ReceivedHeaders()
        for name, value in raw_headers:
            headers.setdefault(name.decode("latin-1").lower(), []).append(
                value.decode(errors="replace")
            )
        claim = _read_claim(headers)
        secret = self._secrets.get(claim["key_id"])
        if secret is None and not self._accept_unknown_keys:
            raise refused(
                "UnrecognizedClientException",
                "The security token included in the request is invalid.",
            )
        timestamp = headers["x-amz-date"][0]
        _check_age(timestamp, self._second)
        _check_scope(claim, timestamp)
        if secret is not None:
            signed = _ReceivedHeaders(
                {name: headers.get(name, []) for name in claim["names"].split(";")}
            )
            request = SimpleNamespace(
                method="POST",
                url=target,
                params=None,
                headers={},
                context={"timestamp": timestamp},
                signed_headers=signed,
                body_hash=body_hash,
            )
            signer = _ReferenceSigner(
                Credentials(claim["key_id"], secret), _SERVICE, claim["region"]
            )
            text = signer.string_to_sign(request, signer.canonical_request(request))
            if signer.signature(text, request) != claim["signature"]:
                raise _bad_signature(
                    "The request signature we calculated does not match the signature you "
                    "provided. Check your AWS Secret Access Key and signing method. Consult the "
                    "service documentation for details."
                )
        return claim["region"]


def _read_claim(headers: _ReceivedHeaders) -> re.Match[str]:
    if "authorization" not in headers:
        raise refused("MissingAuthenticationTokenException", "Missing Authentication Token")
    claim = _AUTHORIZATION.fullmatch(headers["authorization"][0])
    if claim is None:
        raise _incomplete(
            "Authorization header requires 'Credential', 'SignedHeaders' and 'Signature' "
            "parameters."
        )
    if "x-amz-date" not in headers:
        raise _incomplete("Authorization header requires existence of a 'X-Amz-Date' header.")
    return claim


def _check_scope(claim: re.Match[str], timestamp: str) -> None:
    if claim["service"] != _SERVICE:
        raise _bad_signature(f"Credential should be scoped to correct service: '{_SERVICE}'.")
    if claim["day"] != timestamp[:8]:
        raise _bad_signature(
            "Date in Credential scope does not match YYYYMMDD from ISO-8601 version of date "
            "from HTTP."
        )
    if "host" not in claim["names"].split(";"):
        raise _bad_signature("'Host' must be a 'SignedHeader' in the AWS Authorization.")


@functools.lru_cache(maxsize=16)
def _check_age(timestamp: str, now: int) -> None:
    try:
        signed_at = calendar.timegm(time.strptime(timestamp, SIGV4_TIMESTAMP))
    except ValueError:
        raise _incomplete(f"Date must be in ISO-8601 'basic format'. Got '{timestamp}'.") from None
    skew = _SKEW_MINUTES * 60
    if signed_at < now - skew:
        raise _bad_signature(
            f"Signature expired: {timestamp} is now earlier than {_stamp(now - skew)} "
            f"({_stamp(now)} - {_SKEW_MINUTES} min.)"
        )
    if signed_at > now + skew:
        raise _bad_signature(
            f"Signature not yet current: {timestamp} is still later than {_stamp(now + skew)} "
            f"({_stamp(now)} + {_SKEW_MINUTES} min.)"
        )


def _stamp(seconds: int) -> str:
    return time.strftime(SIGV4_TIMESTAMP, time.gmtime(seconds))


def _bad_signature(message: str) -> Fault:
    return refused("InvalidSignatureException", message)


def _incomplete(message: str) -> Fault:
    return refused("IncompleteSignatureException", message)
