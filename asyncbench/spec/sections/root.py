"""The top level of a spec, which holds the other tables."""

from collections.abc import Sequence
from typing import (
    TypedDict,
)

from pydantic import Field

from asyncbench.spec import fields
from asyncbench.spec.fields import OneOrMore
from asyncbench.spec.sections.base import NestedTable, UntypedDict, key
from asyncbench.spec.sections.deploy import Deploy, DeployDict
from asyncbench.spec.sections.hooks import Hooks, HooksDict
from asyncbench.spec.sections.load import (
    Cluster,
    ClusterDict,
    Load,
    LoadDict,
    Stage,
    StageDict,
    Warmup,
    WarmupDict,
)
from asyncbench.spec.sections.models import Models, ModelsDict, SendAs
from asyncbench.spec.sections.requests.request import RequestDict, RequestSpec
from asyncbench.spec.sections.results import Report, ReportDict, Slo, SloDict
from asyncbench.spec.sections.simulator import Simulator, SimulatorDict
from asyncbench.spec.sections.sweep import Sweep, SweepDict
from asyncbench.spec.sections.target import Target, TargetDict
from asyncbench.spec.validation import SpecTable

RequestLike = RequestSpec | RequestDict | UntypedDict
StageLike = Stage | StageDict | UntypedDict


class SpecDict(TypedDict, total=False):
    name: str | None
    target: Target | TargetDict | UntypedDict | None
    request: RequestLike | Sequence[RequestLike] | None
    models: Models | ModelsDict | UntypedDict | None
    stage: StageLike | Sequence[StageLike] | None
    warmup: Warmup | WarmupDict | UntypedDict | None
    load: Load | LoadDict | UntypedDict | None
    slo: Slo | SloDict | UntypedDict | None
    report: Report | ReportDict | UntypedDict | None
    hooks: Hooks | HooksDict | UntypedDict | None
    simulator: Simulator | SimulatorDict | UntypedDict | None
    cluster: Cluster | ClusterDict | UntypedDict | None
    deploy: Deploy | DeployDict | UntypedDict | None
    sweep: Sweep | SweepDict | UntypedDict | None


class SpecRoot(SpecTable):
    """The top-level keys of a spec, which `checks` reads and `Spec` inherits."""

    name: fields.OneLine = key("The run's name; by default, the spec file's stem.", "run")
    target: Target | None = key("Where requests go.")
    request: OneOrMore[RequestSpec] = key("What to send: one request, or a weighted mix.", [])
    models: Models | None = key("The models to call.")
    stage: OneOrMore[Stage] = key("The load: one stage, or several that run in order.", [])
    warmup: Warmup | None = key("Load before the first stage, which is never judged.")
    load: Load = Field(default_factory=Load, description="How load is generated.")
    slo: Slo = Field(default_factory=Slo, description="What counts as passing.")
    report: Report = Field(default_factory=Report, description="What the result holds.")
    hooks: Hooks | None = key("Your own functions.")
    simulator: Simulator = Field(default_factory=Simulator, description="The simulated endpoint.")
    cluster: Cluster | None = key("A Ray cluster to send the load from.")
    deploy: Deploy | None = key("An endpoint to create for the run.")
    sweep: Sweep = Field(default_factory=Sweep, description="The keys that a sweep varies.")

    @property
    def model_tables(self) -> dict[str, Models]:
        """[models], and then each stage's own, by dotted key."""
        own = {f"stage.{index}.models": stage.models for index, stage in enumerate(self.stage)}
        return {name: table for name, table in ({"models": self.models} | own).items() if table}

    @property
    def send_as(self) -> SendAs:
        """How the target is told the model. It is the same in every stage."""
        tables = [self.models] if self.models else self.model_tables.values()
        return next((each.send_as for each in tables if each.given("send_as")), "target_model")


NestedTable._root = SpecRoot
