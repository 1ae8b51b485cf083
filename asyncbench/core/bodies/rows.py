"""The bodies, arguments and replies that traces recorded, read a row at a time."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from struct import Struct

import numpy as np
import orjson
from numpy.typing import NDArray

from asyncbench.core.bodies.base import Body, CapturedReply, Headers, Sliceable
from asyncbench.core.bodies.chat import RowLengths
from asyncbench.core.bodies.packed import PackedBodies, models_of, sizes_of

RowArguments = tuple[tuple[str, str], ...]  # of InvokeEndpoint, by name

# A stored row is this head, then its arguments as JSON, its body, its reply, and its token counts
# as JSON. The head has the sizes of those four, the reply's kind, and the row's file and line.
ROW_HEAD = Struct("<IIIIBII")
NO_REPLY, CSV_REPLY, OTHER_REPLY = range(3)


@dataclass(frozen=True, eq=False)
class StoredRows:
    """The rows of one trace, in order of time. The arrays have an item for each."""

    data: Sliceable = field(repr=False)
    starts: NDArray[np.integer]
    sizes: NDArray[np.integer]  # of the bodies
    files: tuple[str, ...]
    routings: frozenset[RowArguments]  # the distinct values of the arguments that route a call
    digest: str  # of the bodies, arguments and replies
    has_bodies: bool
    has_replies: bool
    named: frozenset[str] = frozenset()  # the arguments that also go with a spec's own bodies
    models: NDArray[np.int64] | None = None  # as in Trace
    token_totals: NDArray[np.integer] | None = None  # if any row has token counts

    def read(self, row: int) -> tuple[RowArguments, bytes, CapturedReply | None]:
        start = self.starts.item(row) + ROW_HEAD.size
        arguments, body, reply, _, kind, _, _ = self._head(row)
        data = self.data[start : start + arguments + body + reply]
        captured = CapturedReply(data[arguments + body :], kind == CSV_REPLY) if kind else None
        return _arguments(data[:arguments]), data[arguments : arguments + body], captured

    def lengths(self, row: int) -> RowLengths | None:
        if self.token_totals is None:
            return None
        arguments, body, reply, size, *_ = self._head(row)
        start = self.starts.item(row) + ROW_HEAD.size + arguments + body + reply
        if not size:
            return None
        input_tokens, output_tokens, hash_ids = orjson.loads(self.data[start : start + size])
        return RowLengths(input_tokens, output_tokens, tuple(hash_ids))

    def place(self, row: int) -> str:
        """Where the row came from, as FILE:LINE."""
        *_, file, line = self._head(row)
        return f"{self.files[file]}:{line}"

    def _head(self, row: int) -> tuple[int, ...]:
        start = self.starts.item(row)
        return ROW_HEAD.unpack(self.data[start : start + ROW_HEAD.size])


@lru_cache(maxsize=256)
def _arguments(packed: bytes) -> RowArguments:
    return tuple((name, value) for name, value in orjson.loads(packed))


@dataclass(frozen=True, eq=False)
class RowBodies:
    """A request's bodies, with one for each row of the plan's traces.

    If the request has bodies of its `own`, the rows take those in turn, and only add headers.
    """

    traces: tuple[StoredRows, ...]
    header_names: Mapping[str, str] = field(repr=False)  # by argument
    own: tuple[Body, ...] | PackedBodies | None = None

    @cached_property
    def first_rows(self) -> tuple[int, ...]:
        """The number of each trace's first row, and last, the count of all rows."""
        return tuple(accumulate((len(trace.starts) for trace in self.traces), initial=0))

    def __len__(self) -> int:
        return self.first_rows[-1]

    def __getitem__(self, index: int) -> Body:
        trace, row = self._find(index)
        arguments, data, captured = trace.read(row)
        headers = self._headers(trace, arguments)
        model = None if trace.models is None or trace.models[row] < 0 else trace.models.item(row)
        if self.own is None:
            return Body(data, headers, model, captured)
        own = self.own[index % len(self.own)]
        model = own.model if model is None else model
        return Body(own.data, own.headers + headers, model, lengths=trace.lengths(row))

    def __iter__(self) -> Iterator[Body]:
        return map(self.__getitem__, range(len(self)))

    def place(self, index: int) -> str:
        trace, row = self._find(index)
        return trace.place(row)

    @property
    def sizes(self) -> NDArray[np.integer]:
        if self.own is not None:
            return np.resize(sizes_of(self.own), len(self))
        return np.concatenate([trace.sizes for trace in self.traces])

    @property
    def models(self) -> NDArray[np.integer] | None:
        """The model of each body, or -1. None if no body has one."""
        own = None if self.own is None else models_of(self.own)
        if own is None and all(trace.models is None for trace in self.traces):
            return None
        models = np.full(len(self), -1) if own is None else np.resize(own, len(self))
        for trace, first in zip(self.traces, self.first_rows, strict=False):
            if trace.models is not None:
                part = models[first : first + len(trace.models)]
                part[:] = np.where(trace.models >= 0, trace.models, part)
        return models

    @property
    def routings(self) -> set[Headers]:
        """The distinct sets of headers that route its calls."""
        return {self._headers(trace, each) for trace in self.traces for each in trace.routings}

    def _find(self, index: int) -> tuple[StoredRows, int]:
        at = bisect_right(self.first_rows, index) - 1
        return self.traces[at], index - self.first_rows[at]

    def _headers(self, trace: StoredRows, arguments: RowArguments) -> Headers:
        sent = (each for each in arguments if self.own is None or each[0] in trace.named)
        return tuple((self.header_names[name], value) for name, value in sent)
