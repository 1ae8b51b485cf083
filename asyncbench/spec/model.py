"""A spec that has been checked: every table, with durations in seconds and paths made absolute."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PrivateAttr

from asyncbench.core.errors import SpecError
from asyncbench.spec import sections
from asyncbench.spec.checks import Checker, check_spec
from asyncbench.spec.fields import Line, listed
from asyncbench.spec.overrides import apply_overrides
from asyncbench.spec.problems import Problems
from asyncbench.spec.validation import plain_data, salvage


class Spec(sections.SpecTable):
    """What to send, where, how hard, and what counts as passing."""

    name: Line = "run"
    target: sections.Target | None = None
    request: Annotated[list[sections.RequestSpec], BeforeValidator(listed)] = Field(default=[])
    models: sections.Models | None = None
    stage: Annotated[list[sections.Stage], BeforeValidator(listed)] = Field(default=[])
    warmup: sections.Warmup | None = None
    load: sections.Load = Field(default_factory=sections.Load)
    slo: sections.Slo = Field(default_factory=sections.Slo)
    report: sections.Report = Field(default_factory=sections.Report)
    simulator: sections.Simulator = Field(default_factory=sections.Simulator)
    cluster: sections.Cluster | None = None
    deploy: sections.Deploy | None = None
    sweep: sections.Sweep = Field(default_factory=sections.Sweep)

    _base_dir: Path = PrivateAttr(default_factory=Path)

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], *, base_dir: str | PathLike[str] | None = None
    ) -> Self:
        """Raises SpecError with every problem. Paths are relative to `base_dir`, else the cwd."""
        folder = Path(base_dir or "").absolute()
        problems = Problems()
        spec, damaged = salvage(cls, plain_data(data), folder, problems)
        check = Checker(damaged, problems)
        check_spec(spec, check)
        try:
            problems.raise_any()
        except SpecError as error:
            error.salvaged = (spec, damaged)
            raise
        spec._base_dir = folder
        return spec

    @property
    def base_dir(self) -> Path:
        return self._base_dir

    def to_dict(self) -> dict[str, Any]:
        """JSON values, which `from_dict` reads back. Secrets are not masked."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """A copy with these dotted keys set, as `--set` does. None removes a key."""
        return self.from_dict(apply_overrides(self.to_dict(), overrides), base_dir=self.base_dir)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.to_dict() == other.to_dict()
