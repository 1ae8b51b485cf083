"""`asyncbench compare`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from asyncbench.cli import options
from asyncbench.cli.process import exit_for

_BY_SUFFIX = {".md": "markdown", ".html": "html"}


def compare(
    base: Annotated[Path, Argument(metavar="BASE", help="A saved result, or a sweep of repeats.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The one to judge against it.")],
    require: Annotated[
        list[str] | None, Option(metavar="RULE", help='As in "p99 <= +10%". Repeatable.')
    ] = None,
    format_: Annotated[
        str | None,
        Option("--format", metavar="FORMAT", help="text, markdown or html. Default: by --output."),
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="PATH", help="Write the report here, and print the text.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Say whether NEW is worse than BASE.

    It exits with 1 if so, 0 if not, and 3 if noise hides the answer.
    """
    import orjson

    from asyncbench.cli.console import print_for_people, write_stdout
    from asyncbench.experiments.compare.judge import compare as compare_sides
    from asyncbench.reports.formats import for_terminal, render
    from asyncbench.reports.writing import write_output

    comparison = compare_sides(base, new, require or ())
    format_ = format_ or _BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    report = render(comparison, format_)
    if output:
        write_output(output, report)
    with suppress(OSError):  # a reader that has left must not change the exit code
        if json:
            write_stdout(orjson.dumps(comparison.to_dict(), option=orjson.OPT_APPEND_NEWLINE))
        elif output or format_ == "text":
            print_for_people(for_terminal(comparison))
        else:
            write_stdout(report.encode())
    raise typer.Exit(exit_for(comparison.status))
