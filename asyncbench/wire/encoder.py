"""Encodes requests as HTTP/1.1. A signature has no nonce, so it is reused for its second."""

import os
import re
from binascii import hexlify
from dataclasses import replace
from random import Random
from typing import Final
from urllib.parse import quote

import orjson

from asyncbench.core.bodies.base import Body, Headers
from asyncbench.core.bodies.packed import PackedBodies
from asyncbench.core.bodies.rows import RowBodies
from asyncbench.core.call import Call
from asyncbench.core.plan import MODEL_MARK, Plan, RequestKind
from asyncbench.core.units import KIB, MIB, NEVER, SECOND
from asyncbench.core.version import VERSION
from asyncbench.wire.address import Address
from asyncbench.wire.sigv4 import Canonical, Credentials, Signer, canonicalize, hash_body

MODEL_HEADERS = {
    "target_model": "X-Amzn-SageMaker-Target-Model",
    "inference_component": "X-Amzn-SageMaker-Inference-Component",
}

_JSON_START = re.compile(rb'\s*(?:\[\s*)*\{?\s*"')
_LARGEST_JOINED_BODY: Final = 32 * KIB
_MOST_READY_BYTES = 32 * MIB
_MOST_READY_PICKS = 50_000  # of more, one seldom comes twice in a second
_MOST_PAYLOAD_BYTES = 32 * MIB
_MOST_TEMPLATES = 12_000
_MOST_SCENARIO_TEMPLATES = 2_000
_MOST_HASHED_AHEAD = 10_000
# What Python needs to keep one of each.
_READY_OVERHEAD_BYTES: Final = 200
_PAYLOAD_OVERHEAD_BYTES: Final = 500

# What to write at once; the body, if it is too large to have been joined to that; and the kind.
Message = tuple[bytes, bytes, RequestKind]


def headers_of(plan: Plan, kind: RequestKind, body: Body, model: str | None) -> dict[str, str]:
    """A request's headers. A later one replaces an earlier one, in any letter case."""
    headers = [*kind.headers, *body.headers]
    if model is not None and plan.endpoint_of(kind) and not kind.model_in_body:
        headers.append((MODEL_HEADERS[plan.send_as], model))
    if plan.target and not plan.target.keep_alive:
        headers.append(("Connection", "close"))
    return dict({name.lower(): (name, value) for name, value in headers}.values())


def asks_to_close(headers: dict[str, str]) -> bool:
    """Whether a request has `Connection: close`. A server that obeys need not say it back."""
    options = next((value for name, value in headers.items() if name.lower() == "connection"), "")
    return "close" in options.lower().replace(",", " ").split()


def body_of(call: Call, kind: RequestKind, planned: Body, model: str | None) -> bytes:
    """The bytes to send: the planned ones or those from `body`, with any marker replaced."""
    made = call.details.body if call.details else None
    data = planned.data if made is None else made
    if kind.model_in_body and model is not None:
        data = data.replace(MODEL_MARK.encode(), _as_body_text(model, data))
    if kind.unique:
        # Not from the seed: a repeat of the run must not meet a warm prefix cache either.
        data = data.replace(kind.unique, os.urandom(8).hex().encode())
    if planned.captured and kind.captured_tolerance is not None:
        call.extend().captured = planned.captured
    if data is not planned.data:
        call.resized = len(data) - len(planned.data)
        if call.details is not None or not kind.is_plain:
            call.extend().sent_body = data
    return data


def _as_body_text(model: str, body: bytes) -> bytes:
    """A model's name, escaped if the marker stands in JSON."""
    return orjson.dumps(model)[1:-1] if _JSON_START.match(body) else model.encode()


def _hash_ahead(plan: Plan) -> dict[int, bytes]:
    """The hash of each body, by its number. Of very many, the small ones are left until sent."""
    sizes = plan.body_sizes
    smallest = 0 if len(sizes) <= _MOST_HASHED_AHEAD else _LARGEST_JOINED_BODY
    numbers = (sizes >= smallest).nonzero()[0].tolist()
    return {at: hash_body(plan.resolve(at * plan.pick_stride)[1].data) for at in numbers}


class _Template:
    """A request's head, less what depends on its body and on the time."""

    __slots__ = ("canonical", "head", "kind")

    def __init__(self, head: bytes, canonical: Canonical | None, kind: RequestKind) -> None:
        self.head, self.canonical, self.kind = head, canonical, kind


class _Payload:
    """A planned body, with what its requests share whatever their model and time."""

    __slots__ = ("body", "hash", "is_kept", "kind", "kind_key", "length_line", "parts", "varies")

    def __init__(self, kind: RequestKind, kind_key: object, body: Body) -> None:
        self.kind, self.kind_key, self.body = kind, kind_key, body
        self.varies = bool(kind.unique or kind.model_in_body or body.captured)
        self.hash = self.length_line = b""  # until it is first sent as planned
        self.is_kept = False
        self.parts: list[bytes] | None = None  # around the marker of `unique`, if it is cut there


def _length_line(kind: RequestKind, body: bytes) -> bytes:
    """The end of a head."""
    if body or kind.method in ("POST", "PUT", "PATCH"):
        return b"Content-Length: %d\r\n\r\n" % len(body)
    return b"\r\n"


class Encoder:
    """Encodes and signs requests. `ready` caches them by pick, valid until `fresh_until`.

    What depends on the body is kept apart from what depends on the model, so that a new pair of
    the two costs only its signature.
    """

    def __init__(
        self,
        plan: Plan,
        address: Address,
        proxy: Address | None,
        region: str,
        credentials: Credentials | None,
    ) -> None:
        self.ready: dict[int, Message] = {}
        self.fresh_until = 0
        self._plan, self._address = plan, address
        self._region, self._credentials = region, credentials
        self._stride: int = plan.pick_stride
        self._models: list[str | None] = [*plan.metadata.models, None]
        self._plain_proxy = None if address.is_tls else proxy  # TLS uses a tunnel instead
        self._hashes = _hash_ahead(plan) if credentials else {}
        self._payloads: dict[int, _Payload] = {}  # by the body's number
        self._templates: dict[tuple[object, Headers, str | None], _Template] = {}
        # With more, a body seldom comes again while it is kept, so keeping it only costs memory.
        packed = (kind for kind in plan.requests if isinstance(kind.bodies, PackedBodies))
        self._keeps_packed = bool(
            sum(kind.body_sizes.sum() for kind in packed) < _MOST_PAYLOAD_BYTES
        )
        picks = len(plan.body_sizes) * max(1, len(plan.drawn_models))
        self._keeps_ready = picks <= _MOST_READY_PICKS
        self._random_bits = Random().getrandbits  # unseeded, as in `body_of`
        self._signer: Signer | None = None
        self._ready_bytes = self._payload_bytes = 0

    def set_credentials(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self.fresh_until = 0
        self._templates.clear()

    def encode(self, call: Call, now: int, unix_ns: int) -> Message:
        if now >= self.fresh_until:
            self._begin_second(now, unix_ns)
        details, number = call.details, call.pick // self._stride
        if details is not None and (own := details.invocation) is not None:
            payload, model = _Payload(own.kind, own.kind_key, own.body), own.model
            if len(self._templates) >= _MOST_SCENARIO_TEMPLATES:
                self._templates.clear()  # most are of sessions that have ended
        else:
            payload = self._payloads.get(number) or self._payload(number)
            model = self._models[call.pick % self._stride]
        template = self._template_for(payload, model)
        body = self._body_to_send(call, payload, model)
        if body is not payload.body.data:
            return self._message(template, body, b"", _length_line(payload.kind, body))
        if not payload.length_line:  # it has not been sent as planned before
            payload.length_line = _length_line(payload.kind, body)
            if self._signer is not None:
                payload.hash = self._hashes.get(number) or hash_body(body)
        message = self._message(template, body, payload.hash, payload.length_line)
        if self._keeps_ready and payload.is_kept and self._ready_bytes < _MOST_READY_BYTES:
            self._ready_bytes += len(message[0]) + _READY_OVERHEAD_BYTES
            self.ready[call.pick] = message
        return message

    def _template_for(self, payload: _Payload, model: str | None) -> _Template:
        identity = (payload.kind_key, payload.body.headers, model)
        if (template := self._templates.get(identity)) is None:
            if len(self._templates) >= _MOST_TEMPLATES:
                self._templates.popitem()
            template = self._templates[identity] = self._template(payload.kind, payload.body, model)
        return template

    def _body_to_send(self, call: Call, payload: _Payload, model: str | None) -> bytes:
        """As `body_of`, but sooner. It is the planned object itself if nothing was changed."""
        if payload.parts is not None and call.details is None:
            body = hexlify(self._random_bits(64).to_bytes(8)).join(payload.parts)
            call.resized = len(body) - len(payload.body.data)
            return body
        if payload.varies or call.details is not None:
            return body_of(call, payload.kind, payload.body, model)
        return payload.body.data

    def _message(
        self, template: _Template, body: bytes, body_hash: bytes, length_line: bytes
    ) -> Message:
        signature = b""
        if self._signer is not None and template.canonical is not None:
            signature = self._signer.header_lines(template.canonical, body_hash or hash_body(body))
        if len(body) > _LARGEST_JOINED_BODY:
            return b"".join([template.head, signature, length_line]), body, template.kind
        return b"".join([template.head, signature, length_line, body]), b"", template.kind

    def _payload(self, number: int) -> _Payload:
        kind, body, _ = self._plan.resolve(number * self._stride)
        payload = _Payload(kind, kind.name, body)
        is_copy = isinstance(kind.bodies, PackedBodies)
        # A row is sent once, and its call may need its captured reply.
        is_wanted = (self._keeps_packed or not is_copy) and not isinstance(kind.bodies, RowBodies)
        if is_wanted and self._payload_bytes < _MOST_PAYLOAD_BYTES:
            self._payload_bytes += _PAYLOAD_OVERHEAD_BYTES + (len(body.data) if is_copy else 0)
            self._payloads[number], payload.is_kept = payload, True
            # Searching a small body for its marker takes as long as hashing it.
            is_simple = kind.is_plain and not kind.model_in_body
            if kind.unique and is_simple and len(body.data) <= _LARGEST_JOINED_BODY:
                self._payload_bytes += len(body.data)
                payload.parts = body.data.split(kind.unique)
        return payload

    def _begin_second(self, now: int, unix_ns: int) -> None:
        self.ready.clear()
        self._ready_bytes, self.fresh_until = 0, NEVER
        if self._credentials:
            second, into_it = divmod(unix_ns, SECOND)
            self._signer = Signer(self._credentials, self._region, second)
            self.fresh_until = now + SECOND - into_it

    def _template(self, kind: RequestKind, body: Body, model: str | None) -> _Template:
        path = self._path(kind, model)
        given = headers_of(self._plan, kind, body, model)
        named = {name.lower() for name in given}
        headers = {} if "host" in named else {"Host": self._address.host_header}
        if "user-agent" not in named:
            headers["User-Agent"] = f"asyncbench/{VERSION}"
        headers |= given
        if self._credentials and self._credentials.token:
            headers["X-Amz-Security-Token"] = self._credentials.token
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        canonical = canonicalize(kind.method, path, headers) if self._credentials else None
        if self._plain_proxy:
            path, lines = self._address.origin + path, lines + self._plain_proxy.proxy_login_line
        head = f"{kind.method} {path} HTTP/1.1\r\n{lines}".encode()
        if asks_to_close(given):
            kind = replace(kind, keep_alive=False)
        return _Template(head, canonical, kind.expecting(model))

    def _path(self, kind: RequestKind, model: str | None) -> str:
        if endpoint := self._plan.endpoint_of(kind):
            operation = "invocations-response-stream" if kind.stream else "invocations"
            return f"{self._address.path}/endpoints/{endpoint}/{operation}"
        return kind.path.replace(MODEL_MARK, quote(model or "")) or "/"
