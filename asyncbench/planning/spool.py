"""Keeps large inputs on disk, since the process that plans a run only hands them to workers."""

import mmap
import pickle
import threading
import weakref
from tempfile import TemporaryFile
from typing import Any

from asyncbench.core.bodies.base import Sliceable
from asyncbench.core.units import MIB

MOST_IN_MEMORY = 32 * MIB


def spooled(data: bytes | bytearray) -> Sliceable:
    """The same bytes: on disk if they are many, and there is room."""
    try:
        return Spool(data) if len(data) > MOST_IN_MEMORY else bytes(data)
    except OSError:
        return bytes(data)


class Spool:
    """Bytes in a temporary file that has no name. Unpickled, as in a worker, they are in memory."""

    def __init__(self, data: bytes | bytearray) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = self._file.write(data)
        self._file.flush()
        self._lock = threading.Lock()
        self._mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def __getitem__(self, part: slice) -> bytes:
        start, end, _ = part.indices(self._size)
        with self._lock:
            self._file.seek(start)
            return self._file.read(end - start)

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers that are being sent it at once share one mapping, which ends when they have it.
        with self._lock:
            mapping = next(iter(self._mappings), None)
            mapping = mapping or mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mappings.add(mapping)
        return bytes, (pickle.PickleBuffer(mapping),)
