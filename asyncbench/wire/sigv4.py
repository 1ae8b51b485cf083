"""AWS Signature Version 4, split so that little is left to do for each request."""

import hashlib
import hmac
import posixpath
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

_SERVICE = "sagemaker"
_DATE_MARK = "\0"
# Proxies may change these on the way, so AWS's own clients leave them out too.
_UNSIGNED = frozenset({
    "authorization", "baggage", "connection", "expect", "keep-alive", "proxy-authenticate",
    "proxy-authorization", "te", "traceparent", "tracestate", "trailer", "transfer-encoding",
    "upgrade", "user-agent", "x-amzn-trace-id",
})  # fmt: skip


@dataclass(frozen=True)
class Credentials:
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    token: str | None = field(default=None, repr=False)


class Canonical(NamedTuple):
    """A canonical request with two gaps: the date, and the body's hash at the end."""

    before_date: bytes
    after_date: bytes
    signed_names: bytes


def canonicalize(method: str, path: str, headers: Mapping[str, str]) -> Canonical:
    """Builds the canonical request. `headers` must include Host and any session token."""
    signed = {
        name.lower(): " ".join(value.split())
        for name, value in headers.items()
        if name.lower() not in _UNSIGNED
    }
    signed["x-amz-date"] = _DATE_MARK
    names = sorted(signed)
    lines = "".join(f"{name}:{signed[name]}\n" for name in names)
    path = posixpath.normpath(f"/{path.lstrip('/')}")
    request = f"{method}\n{quote(path, safe='/~')}\n\n{lines}\n{';'.join(names)}\n"
    before, _, after = request.partition(f"\nx-amz-date:{_DATE_MARK}")
    return Canonical(f"{before}\nx-amz-date:".encode(), after.encode(), ";".join(names).encode())


def hash_body(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


class Signer:
    """Signs with one set of credentials, for one second."""

    def __init__(self, credentials: Credentials, region: str, unix_second: int) -> None:
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(unix_second))
        scope = (date[:8], region, _SERVICE, "aws4_request")
        key = f"AWS4{credentials.secret_key}".encode()
        for part in scope:
            key = hmac.digest(key, part.encode(), "sha256")
        self._date = date.encode()
        self._mac = hmac.new(
            key, f"AWS4-HMAC-SHA256\n{date}\n{'/'.join(scope)}\n".encode(), "sha256"
        )
        self._opening = (
            f"X-Amz-Date: {date}\r\n"
            "Authorization: AWS4-HMAC-SHA256 "
            f"Credential={credentials.access_key}/{'/'.join(scope)}"
        ).encode()

    def header_lines(self, canonical: Canonical, body_hash: bytes) -> bytes:
        before_date, after_date, names = canonical
        mac = self._mac.copy()
        mac.update(hash_body(before_date + self._date + after_date + body_hash))
        signature = mac.hexdigest().encode()
        return b"%b, SignedHeaders=%b, Signature=%b\r\n" % (self._opening, names, signature)
