"""The report of a plan: its target, requests, rules and stages."""

import json
from collections.abc import Iterator, Sequence

from asyncbench.core.bodies.packed import sizes_of
from asyncbench.core.bodies.rows import RowBodies
from asyncbench.core.plan import Phase, Plan, RequestKind
from asyncbench.core.shapes import shape_of
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.reports.cells import Fields, cell_of
from asyncbench.reports.document import (
    Cell,
    Content,
    DataTable,
    Document,
    Paragraph,
    Quantity,
    Section,
)
from asyncbench.reports.figures import between, clipped, duration, number
from asyncbench.reports.views.run import target_of
from asyncbench.reports.views.tables.chat import chat_facts
from asyncbench.reports.views.tables.traces import trace_facts
from asyncbench.schedule.rates import durations_ns, rate_curves, request_curves

_OF_SCENARIOS = "Rates and counts are of scenarios, each of which may make many calls."


def load_text(phase: Phase, *, of_scenarios: bool = False) -> str:
    if phase.is_pause:
        return "pause"
    if phase.kind == "calibration":
        return "learning how the server counts"
    if phase.kind == "each_model":
        return f"each model, {phase.load:g} at once"
    ends = phase.shape.describe()
    unit = " scenarios/s" if of_scenarios else "/s"
    if phase.kind == "replay":
        return f"replay, about {number(phase.load)}{unit}"
    if phase.is_open:
        return f"{ends}{unit}"
    return "1 user" if phase.shape.is_steady and phase.load == 1 else f"{ends} users"


def counted_requests(phase: Phase) -> int | None:
    return phase.requests or (phase.requests_per_user and phase.requests_per_user * int(phase.load))


def document(plan: Plan) -> Document:
    metadata = plan.metadata
    headings = (
        "Stage",
        "Load",
        "Lasts",
        "Scenarios" if metadata.has_scenario else "Requests",
        "Judged",
    )
    note = _OF_SCENARIOS if metadata.has_scenario else ""
    blocks: list[Paragraph | DataTable] = [
        Paragraph([Cell(metadata.name, "strong"), " is a valid spec."]),
        *(Paragraph([text], bullet=Cell(f"{name:<9}", "quiet")) for name, text in _facts(plan)),
        DataTable("Stages", note, headings, list(_stage_rows(plan))),
        *(Paragraph([Cell("Warning: ", "doubtful"), note.message]) for note in metadata.warnings),
    ]
    return Document("", sections=[Section("", blocks)])


def _facts(plan: Plan) -> Iterator[tuple[str, str]]:
    metadata, target = plan.metadata, plan.target
    if metadata.simulated:
        container = metadata.spec["simulator"].get("container")
        yield (
            "Target",
            "the built-in simulator" + (f", in front of {container}" if container else ""),
        )
    elif metadata.spec.get("deploy"):
        yield "Target", "an endpoint that the run deploys, and then deletes"
    elif "send" in metadata.hooks:
        yield "Target", "whatever the send hook calls"
    elif target:
        # As written, since what ${NAME} stands for may be a secret.
        signed = f"{target_of(metadata.spec)}, signed, {target.transport} transport"
        yield "Target", signed if target.endpoint else target_of(metadata.spec)
    for kind, written in zip(plan.requests, metadata.spec.get("request") or [{}], strict=True):
        yield "Request", _request_text(kind, plan)
        if checks := list(_expectations(written.get("expect") or {})):
            yield "Expect", "; ".join(checks)
    for hook, description in metadata.hooks.items():
        yield "Hook", f"{hook}: {description}"
    if metadata.group_by:
        yield "Group by", ", ".join(metadata.group_by)
    if models := metadata.models:
        yield "Models", _some_of(models)
    for phase, mix in plan.own_mixes.items():
        own = _some_of([models[number] for number in mix.numbers])
        yield "Models", f"{metadata.phases[phase].name} draws from {own}"
    for phase, trace in plan.traces.items():
        yield from trace_facts(metadata.phases[phase], trace)
    loop = "open loop" if metadata.phases[-1].is_open else "closed loop"
    extras = [loop, f"timeout {_span(plan.timeout_ns)}", f"processes {plan.processes}"]
    if plan.poisson:
        extras.append("Poisson arrivals")
    if plan.arrival_cv:
        extras.append(f"gamma arrivals with a CV of {plan.arrival_cv:g}")
    if plan.think_ns[1]:
        extras.append("think " + " to ".join(map(_span, dict.fromkeys(plan.think_ns))))
    if plan.retries:
        extras.append(f"retries {plan.retries}")
    yield "Load", ", ".join(extras)
    if metadata.slo.good:
        yield "Good", "; ".join(limit.text for limit in metadata.slo.good)
    rules = "; ".join(rule.text for rule in metadata.slo.require)
    yield "Require", f"{rules} (per {metadata.slo.per})"
    if metadata.slo.stop_if:
        yield "Stop if", "; ".join(rule.text for rule in metadata.slo.stop_if)


def _some_of(models: Sequence[str]) -> str:
    names = ", ".join(models if len(models) <= 3 else (models[0], "...", models[-1]))
    return f"{len(models):,}: {names}"


def _span(nanoseconds: int) -> str:
    is_short = nanoseconds < SECOND
    return f"{nanoseconds / MILLISECOND:g} ms" if is_short else duration(nanoseconds / SECOND)


def _request_text(kind: RequestKind, plan: Plan) -> str:
    rows = kind.bodies if isinstance(kind.bodies, RowBodies) else None
    sizes = sizes_of(rows.own) if rows and rows.own else kind.body_sizes
    size = between(int(sizes.min()), int(sizes.max()))
    bodies = f"{len(sizes):,} {'body' if len(sizes) == 1 else 'bodies'} of {size} bytes"
    parts = [bodies if sizes.any() else "no body"]
    if rows and not rows.own:
        parts[0] += ", from the trace's rows"
    if "body" in plan.metadata.hooks:
        parts = ["bodies from the body hook"]
    if kind.chat:
        parts = list(chat_facts(kind))
    if "scenario" in plan.metadata.hooks and "body" not in plan.metadata.hooks:
        parts[0] += " unless the scenario gives one"
    if len(plan.requests) > 1 or kind.name != "request":
        parts[0] = f"{kind.name}: {parts[0]}"
    stages = [phase for phase in plan.metadata.phases if not (phase.warmup or phase.is_pause)]
    if len(plan.requests) > 1 and not all(stage.request_rates for stage in stages):
        parts.append(f"{kind.weight / sum(each.weight for each in plan.requests):.0%} of the load")
    if kind.order != "random":
        parts.append("shuffled" if kind.order == "shuffle" else "in order")
    if kind.stream:
        parts.append("streamed")
    return ", ".join(parts)


def _expectations(expect: Fields) -> Iterator[str]:
    """What is checked, as it was written, since what ${NAME} stands for may be a secret."""
    for check, wanted in expect.items():
        if check == "json":
            yield from (f"{path} = {_as_json(each)}" for path, each in wanted.items())
        elif wanted:
            yield f"{check} {_as_json(wanted)}"


def _as_json(value: object) -> str:
    return clipped(json.dumps(value, ensure_ascii=False))


def _stage_rows(plan: Plan) -> Iterator[list[Content]]:
    phases = plan.metadata.phases
    curves = rate_curves(phases)
    for index, (phase, duration_ns) in enumerate(zip(phases, durations_ns(phases), strict=True)):
        requests = counted_requests(phase)
        if index in curves:
            parts = request_curves(phase, curves[index]).values() or [curves[index]]
            requests = sum(part.count for part in parts)
        elif index in plan.traces:
            requests = len(plan.traces[index].offsets_ns)
        lasts = cell_of(None)
        if duration_ns is not None:
            lasts = Quantity(_span(duration_ns), value=duration_ns / SECOND, unit="s")
        judged = "yes" if phase.is_judged else "no"
        yield [phase.name, _load_cell(phase, plan), lasts, cell_of(requests), judged]


def _load_cell(phase: Phase, plan: Plan) -> Content:
    text = load_text(phase, of_scenarios=plan.metadata.has_scenario)
    if phase.request_rates and not phase.is_pause:
        names = plan.metadata.requests
        parts = (f"{names[at]} {shape_of(rate).describe()}" for at, rate in phase.request_rates)
        return f"{text}: {', '.join(parts)}"
    if phase.spawn_rate:
        return f"{text}, spawn rate {phase.spawn_rate:g}"
    if phase.is_pause or phase.is_preparation or phase.kind == "replay":
        return text
    return Quantity(text, value=phase.peak_load, unit="a second" if phase.is_open else "users")
