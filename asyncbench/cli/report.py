"""`asyncbench report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asyncbench.reports.formats import FORMATS, render, write_report


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A saved result.")],
    format_: Annotated[
        str, Option("--format", metavar="FORMAT", help=f"One of {', '.join(FORMATS)}.")
    ] = "text",
    output: Annotated[
        Path | None, Option(metavar="PATH", help="Write here, not to stdout. For locust, a prefix.")
    ] = None,
) -> None:
    """Render a saved result."""
    from asyncbench.cli.printing import print_for_people, write_stdout
    from asyncbench.reports.text import summary
    from asyncbench.results.result import load_result

    result = load_result(folder)
    if output:
        write_report(result, format_, output)
    elif format_ == "text":
        print_for_people(summary(result))
    else:
        write_stdout(render(result, format_).encode())
