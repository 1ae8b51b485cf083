"""Writes a trace's bodies to a temporary file, which workers read as they send."""

import hashlib
import os
import tempfile
import threading
import weakref
from array import array
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.bodies.base import CapturedReply, Sliceable
from asyncbench.core.bodies.chat import RowLengths
from asyncbench.core.bodies.rows import (
    CSV_REPLY,
    NO_REPLY,
    OTHER_REPLY,
    ROW_HEAD,
    RowArguments,
    StoredRows,
)
from asyncbench.core.units import MIB
from asyncbench.planning.replay.parts import ReadOptions
from asyncbench.planning.spool import MOST_IN_MEMORY, spooled
from asyncbench.spec.problems import printable
from asyncbench.spec.secrets import Secrets

_ROUTING = ("TargetVariant", "TargetContainerHostname", "InferenceComponentName")
_MOST_ROUTINGS = 10_000
_MOST_SECRETS = 100  # each slows the masking of every message


class RowWriter:
    """Takes the rows of a trace in the order of its files. Raises SpecError if there is no room."""

    def __init__(self, options: ReadOptions, secrets: Secrets) -> None:
        self.has_bodies = self.has_replies = False
        self._options, self._secrets = options, secrets
        self._most_bytes = limits.TOTAL_BODY_BYTES if options.is_for_cluster else limits.TRACE_BYTES
        self._file: SharedFile | None = None
        self._files: dict[str, int] = {}
        self._starts, self._sizes, self._size = array("Q"), array("I"), 0
        self._token_totals = array("I")  # it stops at the last row that has token counts
        self._routings: set[RowArguments] = set()
        self._attributes: set[str] = set()
        self._digest = hashlib.sha256()
        self._packed = lru_cache(maxsize=256)(self._pack)

    def __len__(self) -> int:
        return len(self._starts)

    def add(
        self,
        file: str,
        line: int,
        arguments: RowArguments,
        body: bytes,
        reply: CapturedReply | None,
        lengths: RowLengths | None = None,
    ) -> None:
        packed, answer = self._packed(arguments), reply.data if reply else b""
        kind = NO_REPLY if reply is None else CSV_REPLY if reply.is_csv else OTHER_REPLY
        number = self._files.setdefault(file, len(self._files))
        counts = orjson.dumps(tuple(lengths)) if lengths else b""
        if lengths:
            self._token_totals.extend([0] * (len(self) - len(self._token_totals)) + [lengths.total])
        parts = (packed, body, answer, counts)
        content, head = b"".join(parts), ROW_HEAD.pack(*map(len, parts), kind, number, line)
        self._digest.update(content)
        self._starts.append(self._size)
        self._sizes.append(len(body))
        self._size += len(head) + len(content)
        if self._size > self._most_bytes:
            cause = f"takes the bodies past the limit of {self._most_bytes:,} bytes"
            raise self._options.refusal(file, cause, "use a part of the trace")
        self._write(head + content)

    def finish(self, order: NDArray[np.intp]) -> StoredRows:
        """The rows, in this order."""
        assert self._file
        self._write(b"", flush=True)
        data: Sliceable = self._file
        if self._size <= MOST_IN_MEMORY or self._options.is_for_cluster:
            data = spooled(data[: self._size])
        starts, sizes = np.asarray(self._starts), np.asarray(self._sizes)
        self._digest.update(sizes.astype("<u4").data)
        totals = self._token_totals
        stored = StoredRows(
            data,
            starts.astype(np.min_scalar_type(self._size))[order],
            sizes[order],
            tuple(map(printable, self._files)),
            frozenset(self._routings),
            self._digest.hexdigest(),
            self.has_bodies,
            self.has_replies,
            frozenset(self._options.named),
            token_totals=np.pad(totals, (0, len(starts) - len(totals)))[order] if totals else None,
        )
        self.close()
        return stored

    def close(self) -> None:
        """Lets go of the file, which is removed unless a plan holds it."""
        self._file, self._starts, self._sizes = None, array("Q"), array("I")

    def _write(self, data: bytes, *, flush: bool = False) -> None:
        try:
            self._file = self._file or SharedFile.create()
            self._file.stream.write(data)
            if flush:
                self._file.stream.flush()
        except OSError as error:
            cause = f"cannot have its bodies put in a temporary file ({error.strerror})"
            fix = "make room there, or set TMPDIR to another folder"
            raise self._options.refusal(self._options.source, cause, fix) from None

    def _pack(self, arguments: RowArguments) -> bytes:
        if len(self._routings) < _MOST_ROUTINGS:
            self._routings.add(tuple(each for each in arguments if each[0] in _ROUTING))
        attributes = dict(arguments).get("CustomAttributes")
        if attributes and len(self._attributes) < _MOST_SECRETS:
            self._attributes.add(attributes)
            self._secrets.add(attributes)
        return orjson.dumps(arguments)


class SharedFile:
    """Bytes in a file. Unpickled, as in a worker on this machine, it opens that file again."""

    def __init__(self, stream: IO[bytes], path: str, *, is_owner: bool) -> None:
        self.stream, self._path, self._lock = stream, path, threading.Lock()
        weakref.finalize(self, _close, stream, path if is_owner else None)

    @classmethod
    def create(cls) -> "SharedFile":
        """An empty one, which only this user can read, and which is removed with this object."""
        descriptor, path = tempfile.mkstemp(prefix="asyncbench-rows-")
        return cls(os.fdopen(descriptor, "w+b", buffering=MIB // 16), path, is_owner=True)

    def __getitem__(self, part: slice) -> bytes:
        with self._lock:
            self.stream.seek(part.start or 0)
            return self.stream.read(part.stop - (part.start or 0))

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self._path,)


def _opened(path: str) -> SharedFile:
    return SharedFile(Path(path).open("rb"), path, is_owner=False)


def _close(stream: IO[bytes], path: str | None) -> None:
    with suppress(OSError):
        stream.close()
    with suppress(OSError):
        if path:
            Path(path).unlink()
