"""What a run's stages show about the generator itself, whatever the rules."""

from collections.abc import Iterator

from asyncbench.core.drops import MORE_WORKERS, OWN_DROPS
from asyncbench.core.errors import Note
from asyncbench.metrics.tally import Tally
from asyncbench.results.verdict.stages import PhaseTotals

LONG_DELAY_US = 50_000
_FAR_BEHIND_US = 100_000


def missed_the_load(stage: PhaseTotals) -> bool:
    """True if the target never met the planned load, since the generator could not make it."""
    lag = stage.row.histogram("lag")
    is_far_behind = stage.planned.is_open and lag.count and lag.percentiles(50)[0] > _FAR_BEHIND_US
    return bool(is_far_behind or stage.conditions.own_drops)


def shortfalls(tally: Tally, stages: list[PhaseTotals]) -> Iterator[Note]:
    """A note for each way in which the load differed from the plan."""
    for code, cause in OWN_DROPS.items():
        dropped = sum(
            group.requests
            for error, group in tally.errors.items()
            if (error.outcome, error.code, error.warmup) == ("dropped", code, False)
        )
        if dropped:
            message = f"{dropped:,} requests were never sent, because the generator {cause}"
            yield Note("generator_dropped", message)
    if behind := [stage for stage in stages if _fell_behind(stage)]:
        [lag_us] = behind[0].row.histogram("lag").percentiles(90)
        others = f" and {len(behind) - 1} more" if len(behind) > 1 else ""
        yield Note(
            "generator_behind",
            f"The generator fell behind in {behind[0].planned.name!r}{others}: a tenth of the "
            f"requests left at least {lag_us / 1000:,.0f} ms late. {MORE_WORKERS}",
        )


def generator_warnings(stages: list[PhaseTotals]) -> Iterator[Note]:
    """Warnings about the stages that `shortfalls` does not cover."""
    stages = [each for each in stages if not (_fell_behind(each) or each.conditions.own_drops)]
    worst = max(stages, key=lambda stage: stage.conditions.worst_delay_us, default=None)
    if worst and (delay_us := worst.conditions.worst_delay_us) > LONG_DELAY_US:
        yield Note(
            "generator_hiccup",
            f"The generator was held up for {delay_us / 1000:,.0f} ms in "
            f"{worst.planned.name!r}, which the highest latencies include. Use a quieter machine "
            "if those matter.",
        )
    busiest = max(stages, key=lambda stage: stage.conditions.busy, default=None)
    if busiest and busiest.conditions.is_busy:
        yield Note(
            "generator_busy",
            f"A worker was {busiest.conditions.busy:.0%} busy in {busiest.planned.name!r}, so the "
            f"target may be faster than it looks. {MORE_WORKERS}",
        )


def _fell_behind(stage: PhaseTotals) -> bool:
    """True if an open loop sent a tenth of its requests late enough to distort the load."""
    lag, service = stage.row.histogram("lag"), stage.row.histogram("service_time")
    if not stage.planned.is_open or not lag.count:
        return False
    [lag_us] = lag.percentiles(90)
    [service_us] = service.percentiles(50) if service.count else [0]
    return lag_us > min(_FAR_BEHIND_US, max(10_000, service_us / 10))
