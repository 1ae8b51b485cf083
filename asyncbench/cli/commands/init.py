"""`asyncbench init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asyncbench.core.errors import Problem, SpecError


def init(
    template: Annotated[
        str,
        Argument(
            metavar="TEMPLATE", help="multi-model, slo-gate, llm-stream, http, replay or embed."
        ),
    ] = "multi-model",
    force: Annotated[bool, Option("--force", help="Overwrite files that are there.")] = False,
) -> None:
    """Write a commented spec.toml and its payload here."""
    from asyncbench.spec.loading import TEMPLATES, template_files

    files = template_files(template)
    if not force and (taken := [name for name in files if Path(name).exists()]):
        fix = "move it, run this in another folder, or overwrite it with --force"
        raise SpecError(Problem(name, "is already here", fix) for name in taken)
    for name, content in files.items():
        try:
            Path(name).write_bytes(content)
        except OSError as error:
            fix = "run this in a folder that you can write to"
            raise SpecError(Problem(name, f"cannot be written: {error.strerror}", fix)) from error
    print(f"Wrote {', '.join(files)}:\n  {TEMPLATES[template]}")
    command = "python run.py" if "run.py" in files else "asyncbench run spec.toml --simulate"
    print(f"Try it without AWS: {command}")
