"""`asyncbench report DIR --cloudwatch`."""

from pathlib import Path

from asyncbench.cli.commands.endpoint import in_session
from asyncbench.cli.console import Session
from asyncbench.core.errors import ResultError
from asyncbench.results import files
from asyncbench.results.experiment import holds_experiment, load_experiment
from asyncbench.results.result import load_result
from asyncbench.sagemaker.enrich import add_cloudwatch_later


def add_to_saved(path: Path) -> None:
    """To a run's result, or to that of each run of an experiment."""
    if path.is_file() and path.name not in (files.RESULT, files.EXPERIMENT):
        raise ResultError(f"--cloudwatch saves into a result's folder, so name one, not {path}.")
    home = path.parent if path.is_file() else path
    folders = [home]
    if holds_experiment(path):
        folders = [home / run.dir for run in load_experiment(path).runs if run.dir]

    async def work(session: Session) -> None:
        for folder in folders:
            result = load_result(folder)
            await add_cloudwatch_later(result, session.prompts)
            try:
                result.save(folder)
            except OSError as error:
                raise ResultError(
                    f"Cannot write to {folder}: {error.strerror}. Copy it somewhere else first."
                ) from error

    in_session(work)
