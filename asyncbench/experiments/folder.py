"""An experiment's folder: claiming it, taking it up again, and writing its files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from asyncbench.core.errors import ResultError
from asyncbench.reports.experiment_formats import page_of
from asyncbench.reports.experiment_tables import summary_csv
from asyncbench.results import files
from asyncbench.results.experiment import Experiment, holds_experiment, load_experiment, show_value

SUMMARY = "summary.csv"
_RUN_FILES = (files.RESULT, files.INTERVALS, files.SAMPLES, files.REPORT)
_LABEL_CHARACTERS = 60


def claim(folder: Path, *, force: bool) -> None:
    """With `force`, removes the files of what was there, and nothing that we did not write."""
    if holds_experiment(folder) and not force:
        raise ResultError(
            f"{folder} already holds an experiment. Go on with it with --resume, choose another "
            "folder with --out, or overwrite it with --force."
        )
    files.claim_folder(folder, force=force)
    if not force:
        return
    replaced: list[str | None] = []
    with suppress(ResultError):
        replaced = [run.dir for run in load_experiment(folder).runs]
    for name in (files.EXPERIMENT, SUMMARY, *_RUN_FILES):
        (folder / name).unlink(missing_ok=True)
    for child in list(folder.iterdir()):
        if child.name in replaced and not child.is_symlink():
            clear_run(child)


def take_up(folder: Path, asked: Experiment) -> Experiment:
    """What the folder holds of the experiment, less any run that must be made again."""
    if not folder.is_dir():
        raise ResultError(
            f"There is nothing to resume: {folder} is not a folder. Name the experiment's folder "
            "with --out, or leave out --resume."
        )
    if not holds_experiment(folder):  # it stopped within its first run
        claim(folder, force=False)
        return asked
    saved = load_experiment(folder)
    if difference := next(_differences(_terms(saved), _terms(asked)), None):
        raise ResultError(
            f"Cannot resume {folder}, since its plan was different: {difference}. Give the same "
            "specs and options as before, or start afresh in another folder with --out."
        )
    files.claim_folder(folder, force=True)
    saved.runs = [
        run
        for run in saved.runs
        if run.status != "interrupted" and (folder / (run.dir or "") / files.RESULT).is_file()
    ]
    saved.complete = False
    write_record(folder, saved)
    return saved


def run_name(number: int, values: Mapping[str, Any], repeat: int, spec: str = "") -> str:
    """Such as 007-users-16-r2: short, and legal on every file system and in a link."""
    parts = [f"{key.rpartition('.')[2]}-{show_value(value)}" for key, value in values.items()]
    label = re.sub(r"[^A-Za-z0-9._]+", "-", "-".join([spec, *parts]))[:_LABEL_CHARACTERS]
    return "-".join(filter(None, [f"{number:03}", label.strip("-"), f"r{repeat}"]))


def clear_run(folder: Path) -> None:
    for name in _RUN_FILES:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def write_record(folder: Path, experiment: Experiment) -> None:
    files.write_atomically(folder / files.EXPERIMENT, _record(experiment))


def _record(experiment: Experiment) -> Iterator[bytes]:
    """Row by row, so that a long experiment is never held twice."""
    document = experiment.model_copy(update={"runs": []}).to_dict()
    del document["runs"]
    yield orjson.dumps(document, option=orjson.OPT_INDENT_2).removesuffix(b"\n}")
    yield b',\n  "runs": ['
    for place, run in enumerate(experiment.runs):
        yield (b",\n    " if place else b"\n    ") + orjson.dumps(run.to_dict())
    yield b"\n  ]\n}\n"


def write_reports(folder: Path, experiment: Experiment) -> None:
    files.write_atomically(folder / SUMMARY, summary_csv(experiment).encode(), sync=False)
    files.write_atomically(folder / files.REPORT, page_of(experiment).encode(), sync=False)


def _terms(experiment: Experiment) -> dict[str, Any]:
    return {"kind": experiment.kind, "simulated": experiment.simulated, **experiment.plan}


def _differences(saved: Any, asked: Any, where: str = "") -> Iterator[str]:
    if _are_tables(saved, asked):
        for key in saved | asked:
            yield from _differences(saved.get(key), asked.get(key), f"{where}.{key}")
    elif saved == asked:
        return
    elif _are_lists_of_tables(saved, asked):
        yield from _differences(dict(enumerate(saved)), dict(enumerate(asked)), where)
    else:
        was, now = ("not set" if each is None else show_value(each)[:80] for each in (saved, asked))
        yield f"{where[1:]} was {was}, and is now {now}"


def _are_tables(*values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)


def _are_lists_of_tables(*values: Any) -> bool:
    return all(isinstance(value, list) and _are_tables(*value) for value in values)
