"""Checks the stages, the warm-up, and the keys of [load] that depend on them."""

from asyncbench.core import limits
from asyncbench.core.shapes import shape_of
from asyncbench.core.units import SECOND
from asyncbench.spec.checks.checker import Checker
from asyncbench.spec.paths import require_file
from asyncbench.spec.problems import show
from asyncbench.spec.sections import ENDINGS, LOADS, SpecRoot, Stage, Warmup

_LOOP_OF = {"rate": "open", "replay": "open", "users": "closed"}


def check_stages(spec: SpecRoot, check: Checker) -> None:
    if not spec.stage and check.is_whole(""):
        fix = 'add a [[stage]], with rate = 10 and duration = "30s", say'
        check.add("stage", "is missing", fix)
    for index, stage in enumerate(spec.stage):
        _stage(f"stage.{index}", stage, check)
    loads = [stage.given(*LOADS) for stage in spec.stage]
    loops = {_LOOP_OF[given[0]] for given in loads if len(given) == 1}
    if len(loops) > 1:
        message = "mixes an open loop (rate, replay) with a closed one (users)"
        check.add("stage", message, "use one kind in all stages, or make two specs")
    if spec.warmup:
        _warmup(spec.warmup, check, open_stages=loops == {"open"})
        loops |= {_LOOP_OF[key] for key in spec.warmup.given("rate", "users")}
    if loops == {"open"}:
        check.unused("load", spec.load, ("think",), "a closed loop (users)")
    if loops == {"closed"}:
        check.unused("load", spec.load, ("arrivals", "max_in_flight"), "an open loop (rate)")


def _stage(key: str, stage: Stage, check: Checker) -> None:
    loads = check.one_of(key, stage, LOADS)
    if not loads:
        check.missing(key, "has no load", "give rate, users or replay", code="no_load")
    if stage.replay:
        check.unused(key, stage, ENDINGS, "rate and users: a replay ends with its trace")
        with check.problems.gathering():
            require_file(f"{key}.replay", stage.replay)
    elif not check.one_of(key, stage, ENDINGS):
        check.missing(
            key, "has no end", 'give duration = "30s", requests or requests_per_user', code="no_end"
        )
    if loads and not stage.replay:
        check.unused(key, stage, ("speed",), "replay")
    if loads and not isinstance(stage.users, int):
        check.unused(key, stage, ("spawn_rate",), "a stage with one users figure")
    _counted_end(key, stage, check)


def _counted_end(key: str, section: Stage | Warmup, check: Checker) -> None:
    """Checks that an end by a count of requests suits the load."""
    is_open = section.rate is not None
    if is_open:
        check.unused(key, section, ("requests_per_user",), "a closed loop (users)")
    load = section.rate if is_open else section.users
    counted = section.given("requests", "requests_per_user")
    if load is None or not counted:
        return
    shape = shape_of(load)
    where = f"{key}.{counted[0]}"
    if not shape.is_steady or not shape.peak:
        message = f"needs a steady load above 0, but the load is {show(load)}"
        check.add(where, message, "give one figure above 0, or end by duration")
    elif is_open and (section.requests or 0) / shape.peak * SECOND > limits.DURATION_NS:
        check.add(where, "would take over a year at this rate", "raise the rate, or send fewer")
    elif (section.requests_per_user or 0) * shape.peak > limits.REQUESTS:
        check.add(where, f"comes to more than {limits.REQUESTS:,} requests", "send fewer")


def _warmup(warmup: Warmup, check: Checker, *, open_stages: bool) -> None:
    loads = check.one_of("warmup", warmup, ("rate", "users"))
    if not check.one_of("warmup", warmup, ENDINGS) and loads:
        check.missing("warmup", f"has {loads[0]} but no end", "give duration or requests")
    if not loads and open_stages and warmup.requests_per_user:
        message = "has requests_per_user, but the stages have no users"
        check.missing("warmup", message, "give users here, or end by requests")
    _counted_end("warmup", warmup, check)
