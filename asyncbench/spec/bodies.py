"""Loads each request's bodies from its source."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asyncbench.core import limits
from asyncbench.core.plan import Body, Headers
from asyncbench.spec.files import decode, file_refusal, find_files, marked_encoding, read_bytes
from asyncbench.spec.problems import refusal
from asyncbench.spec.sections import RequestSection

JSON = "application/json"
BINARY = "application/octet-stream"
_TYPE_BY_SUFFIX = {
    ".json": JSON,
    ".jsonl": "application/jsonlines",
    ".ndjson": "application/jsonlines",
    ".csv": "text/csv",
    ".txt": "text/plain",
    ".xml": "application/xml",
    ".npy": "application/x-npy",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".png": "image/png",
    ".wav": "audio/wav",
}
# Keeps the bodies' stream of the seed apart from those that draw times and models.
_BODY_STREAM = 0xB0D1E5


@dataclass(frozen=True)
class Source:
    """The bodies of one request, and the headers that describe them unless the spec does."""

    bodies: tuple[Body, ...]
    headers: Headers = ()


class Budget:
    """What the bodies of a whole plan may take. It is asked before the memory is spent."""

    def __init__(self) -> None:
        self._bodies = self._bytes = 0

    def spend(self, key: str, *, bodies: int = 0, size: int = 0) -> None:
        if self._bodies + bodies > limits.BODIES:
            message = f"takes the number of bodies past the limit of {limits.BODIES:,}"
            raise refusal(key, message, "use a sample of them")
        if self._bytes + size > limits.TOTAL_BODY_BYTES:
            message = f"takes the bodies past the limit of {limits.TOTAL_BODY_BYTES:,} bytes in all"
            raise refusal(key, message, "use fewer or smaller bodies")
        self._bodies += bodies
        self._bytes += size

    def files(self, key: str, pattern: str) -> list[Path]:
        paths = find_files(key, pattern)
        self.spend(key, size=sum(path.stat().st_size for path in paths))
        return paths


def load_bodies(key: str, request: RequestSection, budget: Budget, seed: list[int]) -> Source:
    if request.body is not None:
        return _typed([(request.body.encode(), _text_type(request.body.encode()))], request)
    if request.json_value is not None:
        return _typed(
            [(json.dumps(request.json_value, ensure_ascii=False).encode(), JSON)], request
        )
    if request.file:
        paths = budget.files(f"{key}.file", request.file)
        budget.spend(f"{key}.file", bodies=len(paths))
        return _typed([(read_bytes(f"{key}.file", p), _file_type(p)) for p in paths], request)
    if request.lines:
        return _typed(list(_lines(f"{key}.lines", request.lines, budget)), request)
    if request.random is not None:
        budget.spend(f"{key}.random", size=request.random)
        data = np.random.default_rng([_BODY_STREAM, *seed]).bytes(request.random)
        return _typed([(data, BINARY)], request)
    return Source((Body(b""),))


def _typed(bodies: list[tuple[bytes, str]], request: RequestSection) -> Source:
    """A glob may mix types, and then each body that differs from the first carries its own."""
    first = bodies[0][1]
    stated = request.content_type or "content-type" in map(str.lower, request.headers)
    return Source(
        tuple(
            Body(data, () if stated or kind == first else (("Content-Type", kind),))
            for data, kind in bodies
        ),
        (("Content-Type", first),),
    )


def _file_type(path: Path) -> str:
    return _TYPE_BY_SUFFIX.get(path.suffix.lower(), BINARY)


def _text_type(data: bytes) -> str:
    return BINARY


def _lines(key: str, pattern: str, budget: Budget) -> Iterator[tuple[bytes, str]]:
    for path in budget.files(key, pattern):
        data = read_bytes(key, path)
        if marked_encoding(data):
            data = decode(key, path, data).encode()
        lines = [line for line in data.splitlines() if line.strip()]
        budget.spend(key, bodies=len(lines))
        if not lines:
            raise file_refusal(key, path, "has no lines", "put one body on each line")
        kind = JSON if path.suffix.lower() in (".jsonl", ".ndjson") else _file_type(path)
        yield from ((line, kind) for line in lines)
