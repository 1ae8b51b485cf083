"""A plan in words."""

from collections.abc import Iterator

from asyncbench.core.plan import Phase, Plan, RequestKind
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.reports.document import Marked, Section
from asyncbench.reports.figures import duration, number
from asyncbench.reports.render.terminal import Line, Printout
from asyncbench.schedule.rates import durations_ns, rate_curves


def load_text(phase: Phase) -> str:
    if phase.is_pause:
        return "pause"
    if phase.kind == "each_model":
        return f"each model, {phase.load:g} at once"
    ends = phase.shape.describe()
    if phase.kind == "replay":
        return f"replay, about {number(phase.load)}/s"
    return f"{ends}/s" if phase.is_open else f"{ends} user{'' if ends == '1' else 's'}"


def counted_requests(phase: Phase) -> int | None:
    return phase.requests or (phase.requests_per_user and phase.requests_per_user * int(phase.load))


def describe_plan(plan: Plan) -> Printout:
    metadata = plan.metadata
    facts = [Line(text, bullet=Marked(f"{name:<8}", "quiet")) for name, text in _facts(plan)]
    headings = ("Stage", "Load", "Lasts", "Requests", "Judged")
    warnings = [Line(Marked("Warning: ", "doubtful"), note.message) for note in metadata.warnings]
    return Printout(
        [
            Line(Marked(metadata.name, "strong"), " is a valid spec."),
            *facts,
            Section(title="Stages", headings=headings, rows=list(_stage_rows(plan))),
            *warnings,
        ]
    )


def _facts(plan: Plan) -> Iterator[tuple[str, str]]:
    metadata, target = plan.metadata, plan.target
    if metadata.simulated:
        yield "Target", "the built-in simulator"
    elif metadata.spec.get("deploy"):
        yield "Target", "an endpoint that the run deploys, and then deletes"
    elif target:
        # As written, since what ${NAME} stands for may be a secret.
        written = metadata.spec["target"]
        signed = f"endpoint {written.get('endpoint')}, signed, {target.transport} transport"
        yield "Target", signed if target.endpoint else str(written["url"])
    for kind in plan.requests:
        yield "Request", _request_text(kind, plan)
    if models := metadata.models:
        names = ", ".join(models if len(models) <= 3 else (models[0], "...", models[-1]))
        yield "Models", f"{len(models):,}: {names}"
    loop = "open loop" if metadata.phases[-1].is_open else "closed loop"
    extras = [loop, f"timeout {_span(plan.timeout_ns)}", f"processes {plan.processes}"]
    if plan.poisson:
        extras.append("Poisson arrivals")
    if plan.think_ns[1]:
        extras.append("think " + " to ".join(map(_span, dict.fromkeys(plan.think_ns))))
    if plan.retries:
        extras.append(f"retries {plan.retries}")
    yield "Load", ", ".join(extras)
    yield (
        "Require",
        f"{'; '.join(rule.text for rule in metadata.slo.require)} (per {metadata.slo.per})",
    )
    if metadata.slo.stop_if:
        yield "Stop if", "; ".join(rule.text for rule in metadata.slo.stop_if)


def _span(nanoseconds: int) -> str:
    is_short = nanoseconds < SECOND
    return f"{nanoseconds / MILLISECOND:g} ms" if is_short else duration(nanoseconds / SECOND)


def _request_text(kind: RequestKind, plan: Plan) -> str:
    sizes = [len(body.data) for body in kind.bodies]
    size = " to ".join(f"{each:,}" for each in dict.fromkeys((min(sizes), max(sizes))))
    bodies = f"{len(sizes):,} {'body' if len(sizes) == 1 else 'bodies'} of {size} bytes"
    parts = [bodies if any(sizes) else "no body"]
    if len(plan.requests) > 1 or kind.name != "request":
        parts[0] = f"{kind.name}: {parts[0]}"
    if len(plan.requests) > 1:
        parts.append(f"{kind.weight / sum(each.weight for each in plan.requests):.0%} of the load")
    if kind.stream:
        parts.append("streamed")
    return ", ".join(parts)


def _stage_rows(plan: Plan) -> Iterator[tuple[str, ...]]:
    phases = plan.metadata.phases
    curves = rate_curves(phases)
    for index, (phase, duration_ns) in enumerate(zip(phases, durations_ns(phases), strict=True)):
        requests = counted_requests(phase)
        if index in curves:
            requests = curves[index].count
        elif index in plan.traces:
            requests = len(plan.traces[index].offsets_ns)
        spawning = f", spawn rate {phase.spawn_rate:g}" if phase.spawn_rate else ""
        yield (
            phase.name,
            load_text(phase) + spawning,
            "-" if duration_ns is None else _span(duration_ns),
            "-" if requests is None else f"{requests:,}",
            "yes" if phase.is_judged else "no",
        )
