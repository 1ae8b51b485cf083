"""The commands, and how their errors become exit codes.

Command modules import what is heavy inside their functions, so that --help is quick.
"""

import sys
import traceback
from typing import Annotated

import typer

from asyncbench.cli.commands import endpoint, experiments, job, report, run, spec
from asyncbench.cli.locust import LocustCommand, LocustGroup, matching_flags
from asyncbench.cli.options import with_flag_groups
from asyncbench.cli.process import SIGNALS, Exit, forgiving_stdio, interrupt
from asyncbench.core.errors import AsyncbenchError, ResultError, SpecError, StartError, naming_flags
from asyncbench.core.version import VERSION, this_build

# These turn a signal during start-up into a saved, interrupted result.
_HOLD_SIGNALS = ("demo", "run", "sweep", "search")

app = typer.Typer(
    cls=LocustGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    run.demo,
    spec.init,
    spec.check,
    run.run,
    report.report,
    experiments.sweep,
    experiments.search,
    report.compare,
    experiments.serverless,
    spec.simulate,
    spec.schema,
):
    is_like_locust = command in (run.run, spec.check)
    app.command(cls=LocustCommand if is_like_locust else None)(with_flag_groups(command))
app.add_typer(endpoint.app, name="endpoint")
app.add_typer(job.app, name="job")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"asyncbench {VERSION} ({this_build()})")
        raise typer.Exit


@app.callback()
def _before(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Load-test a SageMaker endpoint or any HTTP server. Try `asyncbench demo`."""
    if context.invoked_subcommand not in _HOLD_SIGNALS:
        context.with_resource(SIGNALS.calling(interrupt))


@forgiving_stdio()
@naming_flags()
def run_app() -> int:
    """Runs the command line, and returns its exit code."""
    try:
        app(prog_name="asyncbench")
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except AsyncbenchError as error:
        from asyncbench.reports.figures import printable
        from asyncbench.spec.loading import LocustSettingsError

        lines = [*str(error).splitlines(), *getattr(error, "__notes__", ())]
        if isinstance(error, LocustSettingsError):
            lines += matching_flags(error.settings)
        for line in lines:
            print(printable(line), file=sys.stderr)
        if isinstance(error, SpecError | ResultError):
            return Exit.BAD_INPUT
        return Exit.COULD_NOT_START if isinstance(error, StartError) else _report_bug()
    except BrokenPipeError:  # as in `asyncbench report DIR | head`
        return Exit.PASSED
    except Exception:
        traceback.print_exc()
        return _report_bug()
    return Exit.PASSED


def _report_bug() -> Exit:
    print("This is a bug in asyncbench. Please report it, with the text above.", file=sys.stderr)
    return Exit.BUG
