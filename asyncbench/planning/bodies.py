"""Loads each request's bodies from its source."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asyncbench.core import limits
from asyncbench.core.plan import Body, Headers
from asyncbench.planning import tensors
from asyncbench.planning.invoke_args import read_invoke_args
from asyncbench.planning.models import ModelNames
from asyncbench.spec.paths import decode, file_refusal, find_files, marked_encoding, read_bytes
from asyncbench.spec.problems import refusal
from asyncbench.spec.secrets import Secrets
from asyncbench.spec.sections import RequestSpec

JSON = "application/json"
BINARY = "application/octet-stream"
TRITON_BINARY = "application/vnd.sagemaker-triton.binary+json;json-header-size="
_JSON_LINES = "application/jsonlines"
_TYPE_BY_SUFFIX = {
    ".json": JSON,
    ".jsonl": _JSON_LINES,
    ".ndjson": _JSON_LINES,
    ".csv": "text/csv",
    ".txt": "text/plain",
    ".xml": "application/xml",
    ".npy": "application/x-npy",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".png": "image/png",
    ".wav": "audio/wav",
}
_LINE = re.compile(rb"[^\r\n]+")
# Keeps the bodies' stream of the seed apart from those that draw times and models.
_BODY_STREAM = 0xB0D1E5

# The bodies of one request, and the headers that describe them unless the spec does.
Source = tuple[list[Body], Headers]


class BodyLoader:
    """Loads the bodies of one plan. The limits are checked before the memory is spent."""

    def __init__(self, seed: int, names: ModelNames, secrets: Secrets) -> None:
        self._random = np.random.default_rng([_BODY_STREAM, seed])
        self._names, self._secrets = names, secrets
        self._bodies = self._bytes = 0
        self._digest = hashlib.sha256()

    def digest(self) -> str:
        """Seeded bodies count by their recipe, since another seed gives the same workload."""
        return self._digest.hexdigest()[:16]

    def load(self, key: str, request: RequestSpec, *, sagemaker: bool) -> Source:
        if request.random is not None or request.tensors:
            self._digest.update(repr((request.random, request.tensors, request.binary)).encode())
            return self._seeded(key, request, sagemaker=sagemaker)
        bodies, headers = self._written(key, request, sagemaker=sagemaker)
        for body in bodies:
            self._digest.update(len(body.data).to_bytes(8))
            self._digest.update(body.data)
        return bodies, headers

    def _written(self, key: str, request: RequestSpec, *, sagemaker: bool) -> Source:
        if request.body is not None:
            return _one(request.body.encode(), BINARY)
        if request.json_value is not None:
            return _one(json.dumps(request.json_value, ensure_ascii=False).encode(), JSON)
        if request.file:
            return _typed(list(self._whole_files(f"{key}.file", request.file)), request)
        if request.lines:
            return _typed(list(self._lines(f"{key}.lines", request.lines)), request)
        if request.invoke_args:
            key, bodies, streams = f"{key}.invoke_args", [], sagemaker and request.stream
            for path in self._files(key, request.invoke_args):
                read = read_invoke_args(
                    key, path, self._names, self._secrets, sagemaker_stream=streams
                )
                self._spend(key, bodies=len(read))
                bodies += read
            return bodies, (("Content-Type", BINARY),)
        return [Body(b"")], ()

    def _seeded(self, key: str, request: RequestSpec, *, sagemaker: bool) -> Source:
        if not request.tensors:
            self._spend(f"{key}.random", size=request.random or 0)
            return _one(self._random.bytes(request.random or 0), BINARY)
        size = tensors.estimated_size(request.tensors, binary=request.binary)
        self._spend(f"{key}.tensors", size=size)
        if not request.binary:
            return _one(tensors.as_json(request.tensors, self._random), JSON)
        data, head = tensors.as_binary(request.tensors, self._random)
        if sagemaker:  # it drops Triton's own header, so the length travels in the content type
            return _one(data, f"{TRITON_BINARY}{head}")
        length = ("Inference-Header-Content-Length", str(head))
        return [Body(data)], (("Content-Type", BINARY), length)

    def _whole_files(self, key: str, pattern: str) -> Iterator[tuple[bytes, str]]:
        paths = self._files(key, pattern)
        self._spend(key, bodies=len(paths))
        return ((read_bytes(key, path), _file_type(path)) for path in paths)

    def _lines(self, key: str, pattern: str) -> Iterator[tuple[bytes, str]]:
        for path in self._files(key, pattern):
            data = read_bytes(key, path)
            if marked_encoding(data):
                data = decode(key, path, data).encode()
            kind = JSON if _file_type(path) == _JSON_LINES else _file_type(path)
            before = self._bodies
            for match in _LINE.finditer(data):
                if not match[0].isspace():
                    self._spend(key, bodies=1)
                    yield match[0], kind
            if self._bodies == before:
                raise file_refusal(key, path, "has no lines", "put one body on each line")

    def _files(self, key: str, pattern: str) -> list[Path]:
        paths = find_files(key, pattern)
        self._spend(key, size=sum(path.stat().st_size for path in paths))
        return paths

    def _spend(self, key: str, *, bodies: int = 0, size: int = 0) -> None:
        if self._bodies + bodies > limits.BODIES:
            message = f"takes the number of bodies past the limit of {limits.BODIES:,}"
            raise refusal(key, message, "use a sample of them")
        if self._bytes + size > limits.TOTAL_BODY_BYTES:
            message = f"takes the bodies past the limit of {limits.TOTAL_BODY_BYTES:,} bytes in all"
            raise refusal(key, message, "use fewer or smaller bodies")
        self._bodies += bodies
        self._bytes += size


def _one(data: bytes, content_type: str) -> Source:
    return [Body(data)], (("Content-Type", content_type),)


def _typed(bodies: list[tuple[bytes, str]], request: RequestSpec) -> Source:
    """A glob may mix types, and then each body that differs from the first carries its own."""
    first = bodies[0][1]
    stated = request.content_type or "content-type" in map(str.lower, request.headers)
    return [
        Body(data, () if stated or kind == first else (("Content-Type", kind),))
        for data, kind in bodies
    ], (("Content-Type", first),)


def _file_type(path: Path) -> str:
    return _TYPE_BY_SUFFIX.get(path.suffix.lower(), BINARY)
