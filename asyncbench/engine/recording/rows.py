"""Finds the row of a request in each table, and names the rows that are new."""

import zlib
from collections.abc import Callable, Sequence

from asyncbench.core import limits
from asyncbench.core.call import Call, CallDetails
from asyncbench.core.plan import Plan
from asyncbench.metrics.keys import scope_row
from asyncbench.metrics.labels import Label, LabelId, LabelKind, LabelNumbers
from asyncbench.metrics.tokens.rates import Rows
from asyncbench.wire.headers import find_header

_NO_HEADER = "(none)"


class VariantIds(dict[str, int]):
    """Each variant's id. It is a hash of the name, so that all workers agree on it."""

    def __missing__(self, name: str) -> int:
        if len(self) > limits.VARIANTS and name != "other":
            return self["other"]
        self[name] = zlib.crc32(name.encode(errors="replace")) + 1
        return self[name]


class RowFinder:
    """Numbers one worker's variants and labels. `redact` makes a name fit to be saved."""

    def __init__(self, plan: Plan, redact: Callable[[str], str]) -> None:
        self.variant_ids = VariantIds({"": 0})
        self.labels = LabelNumbers(plan.metadata)
        self._plan, self._stride, self._redact = plan, plan.pick_stride, redact
        self._body_requests: Sequence[int] = plan.body_requests.data  # which gives plain ints
        self._number, self._has_scopes = self.labels.number, plan.metadata.slo.has_scopes
        self._per, self._scope_key = plan.metadata.slo.per, plan.metadata.slo.tag_key
        self._headers = {name: f"\r\n{name.lower()}:".encode() for name in plan.metadata.group_by}

    def request_of(self, pick: int) -> int:
        return self._body_requests[pick // self._stride]

    def rows(self, call: Call, details: CallDetails) -> Rows:
        if invocation := details.invocation:
            kind, name = invocation.kind, invocation.model
            request = self._number(LabelKind.REQUEST, kind.name)
            model = self._number(LabelKind.MODEL, name) if name else self._stride - 1
        else:
            request, model = self.request_of(call.pick), call.pick % self._stride
            kind = self._plan.requests[request]
        variant = self.variant_ids[call.variant or kind.variant or ""]
        if not (details.tags or self._headers or self._has_scopes):
            return Rows(request, model, variant, 0, ())
        tags = self._tags(details)
        scope = scope_row(self._per, request, model, variant, tags.get(self._scope_key or "", 0))
        return Rows(request, model, variant, scope, tuple(set(tags.values())))

    def finish_reason(self, reason: str | None) -> int:
        """The number of a reason's label, or 0 for none."""
        most = limits.FINISH_REASON_CHARACTERS
        return self._number(LabelKind.FINISH_REASON, reason[:most]) if reason else 0

    def variants(self) -> dict[int, str]:
        return {number: self._redact(name) for name, number in self.variant_ids.items() if number}

    def take_labels(self) -> dict[LabelId, Label]:
        return {
            number: Label(label.kind, self._redact(label.name), self._redact(label.key))
            for number, label in self.labels.take_new().items()
        }

    def _tags(self, details: CallDetails) -> dict[str, int]:
        """The number of each tag, by its key."""
        values = {}
        if (reply := details.reply) and reply.head:
            for name, opening in self._headers.items():
                # A failure may come from something in front of what sets the header.
                if (value := find_header(reply.head, opening)[2]) or not details.failure:
                    values[name] = value or _NO_HEADER
        values |= details.tags or {}
        return {key: self._number(LabelKind.TAG, value, key) for key, value in values.items()}
