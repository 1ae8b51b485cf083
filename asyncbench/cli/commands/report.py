"""`asyncbench report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asyncbench.reports.formats import FORMATS, render, write_report


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A saved result or experiment.")],
    format_: Annotated[
        str, Option("--format", metavar="FORMAT", help=f"One of {', '.join(FORMATS)}.")
    ] = "text",
    output: Annotated[
        Path | None, Option(metavar="PATH", help="Write here, not to stdout. For locust, a prefix.")
    ] = None,
    cloudwatch: Annotated[
        bool, Option("--cloudwatch", help="First add CloudWatch's figures to the saved result.")
    ] = False,
) -> None:
    """Render a saved result or experiment."""
    from asyncbench.cli.console import print_for_people, write_stdout
    from asyncbench.reports.formats import for_terminal
    from asyncbench.results.experiment import holds_experiment
    from asyncbench.results.result import load_result

    if cloudwatch:
        from asyncbench.cli.cloudwatch import add_to_saved

        add_to_saved(folder)
    if holds_experiment(folder):
        _report_experiment(folder, format_, output)
        return
    result = load_result(folder)
    if output:
        write_report(result, format_, output)
    elif format_ == "text":
        print_for_people(for_terminal(result))
    else:
        write_stdout(render(result, format_).encode())


def _report_experiment(folder: Path, format_: str, output: Path | None) -> None:
    from asyncbench.cli.console import print_for_people, write_stdout
    from asyncbench.reports.formats import for_terminal
    from asyncbench.reports.writing import write_output
    from asyncbench.results.experiment import load_experiment

    experiment = load_experiment(folder)
    if output:
        write_output(output, render(experiment, format_))
    elif format_ == "text":
        print_for_people(for_terminal(experiment))
    else:
        write_stdout(render(experiment, format_).encode())
