"""The commands that read saved results: `report` and `compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from asyncbench.cli.options import JSON, flag, overrides_from, switch
from asyncbench.cli.process import exit_for
from asyncbench.core.errors import Problem, SpecError
from asyncbench.reports.formats import FORMATS, Format, for_terminal, render, write_report

_FORMAT_OF_SUFFIX = {".md": "markdown", ".html": "html", ".xml": "junit"}


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A saved result or experiment.")],
    format_: str = flag("FORMAT", f"One of {', '.join(FORMATS)}.", "--format", default="text"),
    table: str | None = flag("NAME", "Give one table as CSV, such as by_tag, metrics or failures."),
    output: Path | None = flag("PATH", "Write here, not to stdout. For locust, a prefix."),
    cloudwatch: bool = switch(
        "First add CloudWatch's figures to the saved result.", "--cloudwatch"
    ),
) -> None:
    """Render a saved result or experiment."""
    from asyncbench.results.experiment import holds_experiment, load_experiment
    from asyncbench.results.result import load_result

    if table is not None and format_ not in ("text", "csv"):
        message = f"gives CSV, so it cannot go with --format {format_}"
        raise SpecError(Problem("--table", message, "leave out one of the two"))
    if cloudwatch:
        from asyncbench.api.sagemaker import add_cloudwatch_to_saved
        from asyncbench.cli.console import with_console

        with_console(lambda prompts: add_cloudwatch_to_saved(folder, prompts))
    saved = load_experiment(folder) if holds_experiment(folder) else load_result(folder)
    chosen = _known(format_)
    if table is not None:
        _write_table(saved, table, output)
    elif output:
        write_report(saved, chosen, output)
    else:
        _print_report(saved, chosen)


def compare(
    base: Annotated[Path, Argument(metavar="BASE", help="A saved result, or a sweep.")],
    new: Annotated[
        Path | None, Argument(metavar="NEW", help="The one to judge against it.")
    ] = None,
    base_arm: list[str] | None = flag("KEY=VALUE", "Only the runs of BASE with this.", "--base"),
    new_arm: list[str] | None = flag("KEY=VALUE", "Only those of NEW, or else of BASE.", "--new"),
    require: list[str] | None = flag("RULE", 'As in "p99 <= +10%". Repeatable.'),
    format_: str | None = flag(
        "FORMAT", "text, markdown, html or junit. Default: by --output.", "--format"
    ),
    output: Path | None = flag("PATH", "Write the report here, and print the text."),
    json: bool = JSON,
) -> None:
    """Say whether NEW is worse than BASE.

    It exits with 1 if so, 0 if not, and 3 if noise hides the answer. With --base and --new, the
    two may be arms of one sweep.
    """
    from asyncbench.api.experiments import compare as compare_sides
    from asyncbench.cli.printing import print_json

    if not new and not (base_arm and new_arm):
        fix = "name a second folder, or two arms of this sweep with --base and --new"
        raise SpecError(Problem("compare", "has only one side", fix))
    sides: list[Any] = [base, new or base]
    if base_arm or new_arm:
        sides = [_arm(base, base_arm), _arm(new or base, new_arm)]
    comparison = compare_sides(sides[0], sides[1], require or ())
    suffix = output.suffix.lower() if output else ""
    chosen = _known(format_ or _FORMAT_OF_SUFFIX.get(suffix, "text"))
    if output:
        write_report(comparison, chosen, output)
    if json:
        print_json(comparison.to_dict())
    else:
        _print_report(comparison, "text" if output else chosen)
    raise typer.Exit(exit_for(comparison.status))


def _known(name: str) -> Format:
    if name not in FORMATS:
        fix = f"use one of {', '.join(FORMATS)}"
        raise SpecError(Problem("--format", f"is {name!r}, which is not a report format", fix))
    return name


def _arm(folder: Path, assignments: list[str] | None) -> object:
    from asyncbench.results.experiment import holds_experiment, load_experiment

    if assignments or holds_experiment(folder):
        return load_experiment(folder).results(overrides_from(assignments))
    return folder


def _write_table(saved: Any, table: str, output: Path | None) -> None:
    from asyncbench.cli.printing import write_stdout
    from asyncbench.reports.export.csv import render_table
    from asyncbench.results.files import write_output

    text = render_table(saved, table)
    if output:
        write_output(output, text)
    else:
        write_stdout(text.encode())


def _print_report(subject: Any, format_: Format) -> None:
    from asyncbench.cli.printing import print_for_people, write_stdout

    if format_ == "text":
        print_for_people(for_terminal(subject))
    else:
        write_stdout(render(subject, format_).encode())
