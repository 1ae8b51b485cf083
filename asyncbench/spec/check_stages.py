"""Checks that the stages, the warm-up and [load] describe one load that can be run."""

from typing import TYPE_CHECKING

from asyncbench.core import limits
from asyncbench.core.units import SECOND
from asyncbench.spec.checker import Checker
from asyncbench.spec.files import require_file
from asyncbench.spec.problems import show
from asyncbench.spec.sections import ENDINGS, LOADS, Stage, StageEnd, Warmup

if TYPE_CHECKING:
    from asyncbench.spec.model import Spec

Figure = float | tuple[float, float]


def ends(figure: Figure) -> tuple[float, float]:
    return figure if isinstance(figure, tuple) else (figure, figure)


def check_stages(spec: "Spec", check: Checker) -> None:
    if not spec.stage and check.is_whole(""):
        check.add(
            "stage", "is missing", 'add a [[stage]], with rate = 10 and duration = "30s", say'
        )
    for index, stage in enumerate(spec.stage):
        _stage(f"stage.{index}", stage, check)
    loads = [stage.given(*LOADS) for stage in spec.stage]
    closed = {given == ["users"] for given in loads if len(given) == 1}
    if len(closed) > 1:
        message = "mixes an open loop (rate, replay) with a closed one (users)"
        check.add("stage", message, "use one kind in all stages, or make two specs")
    if spec.warmup:
        _warmup(spec.warmup, check, open_stages=closed == {False})
        closed |= {key == "users" for key in spec.warmup.given("rate", "users")}
    if closed == {False}:
        check.unused("load", spec.load, ("think",), "a closed loop (users)")
    if closed == {True}:
        check.unused("load", spec.load, ("arrivals", "max_in_flight"), "an open loop (rate)")


def _stage(key: str, stage: Stage, check: Checker) -> None:
    loads = check.one_of(key, stage, LOADS)
    if not loads:
        check.missing(key, "has no load", "give rate, users or replay")
    if stage.replay:
        check.unused(key, stage, ENDINGS, "rate and users: a replay ends with its trace")
        with check.problems.gathering():
            require_file(f"{key}.replay", stage.replay)
    elif not check.one_of(key, stage, ENDINGS):
        check.missing(key, "has no end", 'give duration = "30s", requests or requests_per_user')
    if loads and not stage.replay:
        check.unused(key, stage, ("speed",), "replay")
    if loads and not isinstance(stage.users, int):
        check.unused(key, stage, ("spawn_rate",), "a stage with one users figure")
    _counts(key, stage, stage.rate, stage.users, check)


def _counts(
    key: str, section: StageEnd, rate: Figure | None, users: Figure | None, check: Checker
) -> None:
    if rate is not None:
        check.unused(key, section, ("requests_per_user",), "a closed loop (users)")
    figure = users if rate is None else rate
    counted = section.given("requests", "requests_per_user")
    if figure is None or not counted:
        return
    start, end = ends(figure)
    where = f"{key}.{counted[0]}"
    if start != end or start == 0:
        message = f"needs a steady load above 0, but the load is {show(figure)}"
        check.add(where, message, "give one figure above 0, or end by duration")
    elif rate is not None and (section.requests or 0) / start * SECOND > limits.DURATION_NS:
        check.add(where, "would take over a year at this rate", "raise the rate, or send fewer")
    elif (section.requests_per_user or 0) * start > limits.REQUESTS:
        check.add(where, f"comes to more than {limits.REQUESTS:,} requests", "send fewer")


def _warmup(warmup: Warmup, check: Checker, *, open_stages: bool) -> None:
    loads = check.one_of("warmup", warmup, ("rate", "users"))
    if not check.one_of("warmup", warmup, ENDINGS) and loads:
        check.missing("warmup", f"has {loads[0]} but no end", "give duration or requests")
    if not loads and open_stages and warmup.requests_per_user:
        message = "has requests_per_user, but the stages have no users"
        check.missing("warmup", message, "give users here, or end by requests")
    _counts("warmup", warmup, warmup.rate, warmup.users, check)
