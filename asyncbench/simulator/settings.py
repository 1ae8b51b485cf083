"""How the simulated endpoint behaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

ACCESS_KEY_ID = "simulator"
SECRET_ACCESS_KEY = "simulator-secret"
REGION = "us-east-1"
MODEL_WAIT_SECONDS = 60.0
_OF_LANGUAGE_MODEL = ("prompt_token_time", "slowdown", "prefix_cache", "context")


@dataclass(frozen=True)
class Settings:
    """The simulator's settings, in seconds. Latency is drawn evenly from its range."""

    latency: tuple[float, float] = (0.015, 0.025)
    workers: int = 64
    queue: int = 1000
    scale_after: float = 0.0
    scale_to: int | None = None
    cache: int = 100
    load_time: float = 0.1
    error_rate: float = 0.0
    tokens: int = 32
    token_time: float = 0.01
    prompt_token_time: float = 0.0001
    slowdown: float = 0.02
    prefix_cache: int = 1_000_000
    context: int | None = None
    reads_every_prompt: bool = False  # and not only those that ask for an exact length
    container: str | None = None
    model_dir: str | None = None
    seed: int | None = None

    @classmethod
    def from_spec(cls, values: Mapping[str, Any]) -> Self:
        """Reads [simulator]. A key that is None keeps its default; `latency` may be one number."""
        given = {key: value for key, value in values.items() if value is not None}
        if (latency := given.get("latency")) is not None:
            low, high = (latency, latency) if isinstance(latency, int | float) else latency
            given["latency"] = (float(low), float(high))
        if not given.keys().isdisjoint(_OF_LANGUAGE_MODEL):
            given.setdefault("reads_every_prompt", True)
        return cls(**given)
