"""Passes the warnings of runs up to the experiment or the comparison that rests on them."""

from collections import defaultdict
from collections.abc import Sequence

from asyncbench.core.errors import Note
from asyncbench.results.experiment import ExperimentRun, show_values


def warnings_of(runs: Sequence[ExperimentRun], noun: str = "run") -> list[Note]:
    """One warning for each code: how many of the runs gave it, and what the first said."""
    by_code: dict[str, list[tuple[ExperimentRun, Note]]] = defaultdict(list)
    for run in runs:
        for code, note in {note.code: note for note in reversed(run.warnings)}.items():
            by_code[code].append((run, note))
    return [
        Note(
            code, f"{which_runs([run for run, _ in found], len(runs), noun)}: {found[0][1].message}"
        )
        for code, found in by_code.items()
    ]


def which_runs(runs: Sequence[ExperimentRun], total: int, noun: str) -> str:
    """As in "In 2 of 9 runs, first at stage.rate=50"."""
    if total == 1:
        return f"In the {noun}"
    values = show_values(runs[0].values)
    first = f", {'first ' if runs[1:] else ''}at {values}" if values else ""
    return f"In {len(runs):,} of {total:,} {noun}s{first}"
