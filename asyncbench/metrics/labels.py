"""Numbers the names that only appear during a run: tags, metrics, and those that scenarios give."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from asyncbench.core import limits
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.keys import PAIR_SHIFT

POOLED = "(other)"  # the name that all those past a limit share


class LabelKind(StrEnum):
    REQUEST = "request"
    MODEL = "model"
    TAG = "tag"
    METRIC = "metric"
    FINISH_REASON = "finish_reason"


class Label(NamedTuple):
    kind: LabelKind
    name: str  # of a tag: its value
    key: str = ""  # of a tag


LabelId = tuple[LabelKind, int]


class LabelNumbers:
    """Gives each label the next number of its kind, after those of the plan."""

    def __init__(self, metadata: PlanMetadata) -> None:
        self._numbers: dict[tuple[LabelKind, str, str], int] = {}
        self._new: dict[LabelId, Label] = {}
        self._counts: Counter[tuple[LabelKind, str]] = Counter()
        self._tag_keys = set(filter(None, (metadata.slo.tag_key, *metadata.group_by)))
        requests, models = metadata.requests, metadata.models
        # The number after the plan's models means no model, and tag 0 means no tag.
        self._next = {LabelKind.REQUEST: len(requests), LabelKind.MODEL: len(models) + 1}
        self._next |= {LabelKind.TAG: 1, LabelKind.METRIC: 0, LabelKind.FINISH_REASON: 1}
        free_requests = (1 << PAIR_SHIFT) - len(requests) - 1
        self._most = {
            LabelKind.REQUEST: min(limits.SCENARIO_REQUEST_NAMES, free_requests),
            LabelKind.MODEL: limits.SCENARIO_MODELS,
            LabelKind.TAG: limits.TAG_VALUES,
            LabelKind.METRIC: limits.METRIC_NAMES,
            LabelKind.FINISH_REASON: limits.FINISH_REASONS,
        }
        if metadata.has_scenario:
            for kind, names in ((LabelKind.REQUEST, requests), (LabelKind.MODEL, models)):
                self._numbers |= {Label(kind, name): at for at, name in enumerate(names)}
        for name in metadata.slo.recorded_names:  # so that each one's number is its rule's slot
            self.number(LabelKind.METRIC, name)

    def number(self, kind: LabelKind, name: str, key: str = "") -> int:
        """A label's number, or past a limit, that of the pooled one."""
        if (known := self._numbers.get((kind, name, key))) is not None:
            return known
        label = self._within_limits(Label(kind, name, key))
        if label not in self._numbers:
            self._numbers[label] = number = self._next[label.kind]
            self._next[label.kind] += 1
            self._counts[label.kind, label.key] += 1
            self._new[label.kind, number] = label
        return self._numbers[label]

    def take_new(self) -> dict[LabelId, Label]:
        new, self._new = self._new, {}
        return new

    def _within_limits(self, label: Label) -> Label:
        if label.kind is LabelKind.TAG and label.key not in self._tag_keys:
            if len(self._tag_keys) >= limits.TAG_KEYS:
                return Label(LabelKind.TAG, POOLED, POOLED)
            self._tag_keys.add(label.key)
        is_full = self._counts[label.kind, label.key] >= self._most[label.kind]
        return label._replace(name=POOLED) if is_full else label


@dataclass(frozen=True)
class Names:
    """The name for each number: the plan's, and then the labels'."""

    metadata: PlanMetadata
    labels: Mapping[LabelId, Label]

    def label(self, kind: LabelKind, number: int) -> Label:
        """A damaged journal may have lost the line that named it."""
        return self.labels.get((kind, number)) or Label(kind, f"(unknown {number})", "(unknown)")

    def request(self, number: int) -> str:
        planned = self.metadata.requests
        if number < len(planned) or not self.metadata.has_scenario:
            return planned[number]
        return self.label(LabelKind.REQUEST, number).name

    def requests(self) -> list[str]:
        return [*self.metadata.requests, *self._of(LabelKind.REQUEST)]

    def models(self) -> list[str | None]:
        return [*self.metadata.models, None, *self._of(LabelKind.MODEL)]

    def _of(self, wanted: LabelKind) -> list[str]:
        return [self.labels[kind, at].name for kind, at in sorted(self.labels) if kind == wanted]
