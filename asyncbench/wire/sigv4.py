"""AWS Signature Version 4, split so that little is left to do for each request."""

import hashlib
import hmac
import posixpath
import time
from binascii import hexlify
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import quote

_SERVICE = "sagemaker"
_DATE_MARK = "\0"
_SHA256: Final = hashlib.sha256()  # copying a state is quicker than having OpenSSL make one
_BLOCK_BYTES = 64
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


class Canonical:
    """A canonical request with two gaps: the date, and the body's hash at the end."""

    __slots__ = ("after_date", "before_date", "signed_names")

    def __init__(self, before_date: bytes, after_date: bytes, signed_names: bytes) -> None:
        self.before_date, self.after_date = before_date, after_date
        self.signed_names = signed_names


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
    """The SHA-256, in hex."""
    state = _SHA256.copy()
    state.update(body)
    return hexlify(state.digest())


class Signer:
    """Signs with one set of credentials, for one second."""

    def __init__(self, credentials: Credentials, region: str, unix_second: int) -> None:
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(unix_second))
        scope = (date[:8], region, _SERVICE, "aws4_request")
        key = f"AWS4{credentials.secret_key}".encode()
        for part in scope:
            key = hmac.digest(key, part.encode(), "sha256")
        self._date = date.encode()
        # HMAC's two hashes, each as far as the key and the date take it. hmac.HMAC.copy is slow.
        key = key.ljust(_BLOCK_BYTES, b"\0")
        self._inner = hashlib.sha256(bytes(byte ^ 0x36 for byte in key))
        self._outer = hashlib.sha256(bytes(byte ^ 0x5C for byte in key))
        self._inner.update(f"AWS4-HMAC-SHA256\n{date}\n{'/'.join(scope)}\n".encode())
        self._opening = (
            f"X-Amz-Date: {date}\r\n"
            "Authorization: AWS4-HMAC-SHA256 "
            f"Credential={credentials.access_key}/{'/'.join(scope)}, SignedHeaders="
        ).encode()

    def header_lines(self, canonical: Canonical, body_hash: bytes) -> bytes:
        request = b"".join([canonical.before_date, self._date, canonical.after_date, body_hash])
        inner, outer = self._inner.copy(), self._outer.copy()
        inner.update(hash_body(request))
        outer.update(inner.digest())
        signature = hexlify(outer.digest())
        return b"".join(
            [self._opening, canonical.signed_names, b", Signature=", signature, b"\r\n"]
        )
