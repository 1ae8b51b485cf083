"""Turns what is seen of an endpoint's size into scaling events."""

from dataclasses import dataclass
from typing import NamedTuple

from asyncbench.core import limits
from asyncbench.results.extras import ScalingEvent, ScalingExtras, ScalingKind, ScalingUnit


class Scalable(NamedTuple):
    """Something that scales, by Application Auto Scaling's name for it."""

    resource: str
    unit: ScalingUnit


@dataclass(frozen=True)
class ScalingState:
    """The counts and the status of a `Scalable`. A serverless variant has no counts."""

    current: int | None
    desired: int | None
    status: str = ""


class ScalingLog:
    """The first events of one run. Times are Unix times, until `extras` puts them on a timeline."""

    def __init__(self) -> None:
        self.states: dict[Scalable, ScalingState] = {}
        self.is_full = False
        self._events: list[ScalingEvent] = []

    def saw(self, at: float, what: Scalable, state: ScalingState) -> None:
        """Notes how the state differs from the last one seen."""
        before, self.states[what] = self.states.get(what), state
        if before is None:
            self._add(at, what, "initial", state, state.status)
            return
        if state.status != before.status:
            self._add(at, what, "status", state, f"From {before.status} to {state.status}")
        if state.desired != before.desired:
            message = f"Desired {what.unit} from {before.desired} to {state.desired}"
            self._add(at, what, "desired", state, message)
        if state.current != before.current:
            message = f"Current {what.unit} from {before.current} to {state.current}"
            self._add(at, what, "current", state, message)

    def activity(self, at: float, what: Scalable, message: str, *, has_scaled: bool) -> None:
        kind: ScalingKind = "activity" if has_scaled else "not_scaled"
        self._add(at, what, kind, ScalingState(None, None), message)

    def extras(self, started_at: float) -> ScalingExtras:
        """The events in order. One from before the run is at 0."""
        events = [each.copy() for each in sorted(self._events, key=lambda each: each["t_s"])]
        for event in events:
            event["t_s"] = round(max(event["t_s"] - started_at, 0.0), 3)
        return ScalingExtras(events=events)

    def _add(
        self, at: float, what: Scalable, kind: ScalingKind, state: ScalingState, message: str
    ) -> None:
        if len(self._events) >= limits.SCALING_EVENTS:
            self.is_full = True
            return
        event = ScalingEvent(
            t_s=at,
            kind=kind,
            current=state.current,
            desired=state.desired,
            message=message[: limits.ERROR_MESSAGE_CHARACTERS],
            resource=what.resource,
            unit=what.unit,
        )
        self._events.append(event)
