"""The scopes in which rules are judged: the run, each stage, or each of what `slo.per` names."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from asyncbench.core.plan import SCENARIO_ITSELF, PlanMetadata
from asyncbench.core.slo import Rule
from asyncbench.metrics.keys import ROW_MASK, TallyTable, scope_row
from asyncbench.metrics.labels import LabelKind, Names
from asyncbench.metrics.tally import Tally, TallyRow
from asyncbench.results.verdict.evidence import Conditions, Evidence
from asyncbench.results.verdict.stages import PhaseTotals

NO_MODEL = "(no model)"
# Requests that belong to no scope of `slo.per`. Most are failures, so their shares would mislead.
STRAYS = "strays"


@dataclass(frozen=True)
class Scope:
    """The requests on which a rule is judged."""

    kind: str  # "run", "stage", "model", "request", "variant", "tag" or STRAYS
    name: str
    evidence: Evidence
    skipped: str = ""  # why it is not judged
    # Where `slo.per` names something else, the run still judges what no such scope can.
    is_backstop: bool = False
    has_strays: bool = False
    phases: tuple[int, ...] = ()  # of the run or a stage

    @property
    def where(self) -> str:
        if self.kind == "model" and self.name == NO_MODEL:
            return " for the requests that name no model"
        if self.kind == STRAYS:
            return f" for the requests counted as {self.name!r}"
        return "" if self.kind == "run" else f" for {self.kind} {self.name!r}"

    def takes(self, rule: Rule, samples: int) -> bool:
        if rule.is_about_cache or rule.is_about_breach:  # all the requests share these
            return self.kind in ("run", "stage")
        if self.is_backstop:
            return rule.is_from_hooks or (self.has_strays and rule.needs_samples)
        if self.kind == STRAYS:
            return rule.is_total and rule.is_ceiling and not rule.is_from_hooks
        if self.kind in ("run", "stage"):
            return True
        return not (rule.is_about_scenarios or (rule.recorded_name and not samples))


def scopes_of(metadata: PlanMetadata, tally: Tally, stages: list[PhaseTotals]) -> Iterator[Scope]:
    per = metadata.slo.per
    judged = [stage.evidence for stage in stages if stage.planned.is_judged]
    stray_row, stray_name = _strays(metadata, tally)
    strays = tally.row(TallyTable.SCOPE, stray_row) if stray_name else TallyRow()
    if per != "stage" and judged:
        whole = Evidence.joined(judged)
        phases = tuple(stage.index for stage in stages if stage.planned.is_judged)
        yield Scope(
            "run",
            "run",
            whole,
            is_backstop=per != "run",
            has_strays=strays.requests > 0,
            phases=phases,
        )
    for stage in stages:
        phase = stage.planned
        skipped = "" if phase.is_judged else "a pause" if phase.is_pause else "judge = false"
        if skipped or per == "stage":
            yield Scope("stage", phase.name, stage.evidence, skipped, phases=(stage.index,))
    if not metadata.slo.has_scopes:
        return
    conditions = Conditions.joined([each.conditions for each in judged])
    uncalled = Evidence(conditions=conditions)
    kind, unlabelled = metadata.slo.scope_kind, TallyRow() if per == "request" else strays
    for index, name, is_planned in _named_rows(metadata, tally):
        row = tally.row(TallyTable.SCOPE, index)
        if len(row.sums.keys) and index != stray_row:
            evidence = Evidence.read(tally, TallyTable.SCOPE_BOUNDS, index, row, conditions)
            yield Scope(kind, name, replace(evidence, unlabelled=unlabelled))
        elif is_planned:
            yield Scope(kind, name, uncalled)
    if strays.requests:
        evidence = Evidence.read(tally, TallyTable.SCOPE_BOUNDS, stray_row, strays, conditions)
        yield Scope(STRAYS, stray_name, evidence)


def _strays(metadata: PlanMetadata, tally: Tally) -> tuple[int, str]:
    """The row and the name of the requests that belong to no scope, if there can be any."""
    slo = metadata.slo
    if slo.is_scoped_by_reply:
        return 0, f"(no {slo.tag_key or 'variant'})"
    for (kind, number), label in tally.labels.items():
        if (slo.per, kind, label.name) == ("request", LabelKind.REQUEST, SCENARIO_ITSELF):
            return number, SCENARIO_ITSELF
    return -1, ""


def _named_rows(metadata: PlanMetadata, tally: Tally) -> Iterator[tuple[int, str, bool]]:
    """Each scope's row and name, and whether it is listed even if it had no request."""
    names, slo = Names(metadata, tally.labels), metadata.slo
    if slo.per == "model":
        for index, model in enumerate(names.models()):
            yield index, model or NO_MODEL, index < len(metadata.models)
    elif slo.per == "request":
        # A lone request may be no more than the defaults of a scenario's calls.
        planned = len(metadata.requests) if len(metadata.requests) > 1 else 0
        for index, request in enumerate(names.requests()):
            yield index, request, index < planned
    elif slo.per == "variant":
        for number, variant in sorted(tally.variants.items(), key=lambda each: each[1]):
            yield scope_row(slo.per, 0, 0, number, 0), variant, variant in metadata.variants
        unseen = (each for each in metadata.variants if each not in tally.variants.values())
        yield from ((ROW_MASK, variant, True) for variant in unseen)  # a row that none can have
    else:
        for (kind, number), label in sorted(tally.labels.items(), key=lambda each: each[1]):
            if kind == LabelKind.TAG and label.key == slo.tag_key:
                yield number, f"{label.key}={label.name}", False
