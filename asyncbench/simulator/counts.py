"""The server's own counts, to check a client's figures against."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass
class Counts:
    """What the server has seen. `by_status` lacks requests whose caller left before the reply."""

    requests: int = 0
    by_status: Counter[int] = field(default_factory=Counter)
    by_model: Counter[str] = field(default_factory=Counter)
    loads: int = 0
    evictions: int = 0
    broken_streams: int = 0

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        counts = cls(**values)
        counts.by_status = Counter({int(key): n for key, n in values["by_status"].items()})
        counts.by_model = Counter(values["by_model"])
        return counts
