"""Loads a spec, and names every mistake in it and in its data files at once."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from asyncbench.core.errors import SpecError
from asyncbench.spec.loading import read_spec_data
from asyncbench.spec.model import Spec
from asyncbench.spec.overrides import apply_overrides
from asyncbench.spec.problems import Problems, printable, refusal


def load_spec(path: str | PathLike[str], overrides: Mapping[str, Any] | None = None) -> Spec:
    """Reads and checks a spec file. `overrides` sets dotted keys, such as "stage.rate"."""
    data = apply_overrides(read_spec_data(path), overrides or {})
    return spec_from_data(data, base_dir=Path(path).parent, file=str(path))


def spec_from_data(
    data: Mapping[str, Any], *, base_dir: str | PathLike[str] | None, file: str = ""
) -> Spec:
    """Checks raw data. Each problem names `file`."""
    try:
        return Spec.from_dict(data, base_dir=base_dir)
    except SpecError as error:
        from asyncbench.planning.check_data import problems_in_data_files

        problems = Problems()
        problems.found += error.problems
        if error.salvaged:
            problems.found += problems_in_data_files(*error.salvaged)
        problems.raise_any(printable(file))
        raise


def require_spec(spec: object) -> Spec:
    """The spec itself. Raises SpecError for anything else, such as a dict or a path."""
    if not isinstance(spec, Spec):
        fix = "make one with Spec(...), load_spec(path) or Spec.from_dict(data)"
        raise refusal("spec", f"is a {type(spec).__name__}, not a Spec", fix)
    return spec
