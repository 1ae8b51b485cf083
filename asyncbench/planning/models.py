"""The models of a plan, and how each request draws one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from asyncbench.core import limits
from asyncbench.core.errors import Note
from asyncbench.core.plan import ModelMix
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.tables.numbers import number_readings
from asyncbench.planning.tables.read import read_table
from asyncbench.planning.tables.table import SPREADSHEET_ERROR, TOTAL, DataFile, TableFormat
from asyncbench.spec.fields import text
from asyncbench.spec.problems import BadValue, printable, refusal, show
from asyncbench.spec.sections import Models

MODEL_HEADINGS = ("model", "target model", "model name", "model id", "inference component")
_TITLE_ROWS = 5


def _is_model_row(cells: Mapping[str, str]) -> bool | None:
    name, weight = cells.get("name", "").strip(), cells.get("weight", "").strip()
    if name and (name.endswith(".tar.gz") or number_readings(weight)):
        return True
    return False if weight or not name else None


_FORMAT = TableFormat(
    {
        "name": (*MODEL_HEADINGS, "name", "models", "names", "tenant"),
        "weight": ("weight", "weights", "share"),
    },
    most_rows=limits.MODELS,
    spare_rows=_TITLE_ROWS,
    example_header='"name" or "name,weight"',
    figures="weight",
    is_data=_is_model_row,
    header_is_optional=True,
)


def name_in(cell: Any) -> str:
    """The name in a table's cell, or "" for none. Raises BadValue."""
    name = "" if cell is None else text(str(cell) if type(cell) is int else cell).strip()
    if SPREADSHEET_ERROR.fullmatch(name):
        raise BadValue(name, "is a spreadsheet's error", "repair the formula, and save it again")
    return name


def load_mix(key: str, models: Models, inputs: PlanInputs) -> ModelMix:
    """How to draw the models of the table at `key`. Mixes must be loaded before other files."""
    weights, numbers = inputs.load(key, repr(models), partial(_read_weights, key, models))
    # Plans with the same models share the numbers, of which there may be 100,000.
    shared = inputs.cache.once(("numbers", numbers), lambda: numbers)
    return ModelMix(shared, weights, round_robin=models.pick == "round-robin")


def _read_weights(key: str, models: Models, inputs: PlanInputs) -> tuple[float, ...] | None:
    weights = (_from_file if models.file else _from_spec)(key, models, inputs)
    if models.pick == "zipf":
        weights = [rank**-models.skew for rank in range(1, len(inputs.models) + 1)]
    return None if weights is None else tuple(weights)


def _add(name: str, inputs: PlanInputs) -> None:
    known = len(inputs.models)
    if inputs.model_number(name) < known:
        fix = "name each model once; to call one more often, give weights"
        raise BadValue(name, "is there twice", fix)


def _from_spec(key: str, models: Models, inputs: PlanInputs) -> list[float] | None:
    source, listed = "names", models.names or []
    if models.pattern:
        figures = range(models.start, models.start + (models.count or 0))
        source, listed = "pattern", [models.pattern.format(i=i) for i in figures]
    for name in listed:
        try:
            _add(name, inputs)
        except BadValue as error:
            message = f"gives the name {show(name)}, which {error.cause}"
            raise refusal(f"{key}.{source}", message, error.fix) from None
    return models.weights


def _from_file(key: str, models: Models, inputs: PlanInputs) -> list[float] | None:
    table = read_table(f"{key}.file", str(models.file), _FORMAT, inputs)
    if "name" not in table.columns:
        raise table.refusal("has no name column", 'write each line like {"name": "a.tar.gz"}')
    if table.last_row:  # JSON leaves no doubt about what is a model
        table.drop_total()
        if not table.headings:
            _drop_titles(table)
        _warn_of_doubts(table)
    list(table.read_rows(lambda row: _add_row(table, row, inputs)))
    rivals = models.given("pick", "weights")
    if any(cell not in (None, "") for cell in table.columns.get("weight", ())):
        if rivals:
            fix = f"remove {key}.{rivals[0]}, or the file's weights"
            raise table.refusal(f"has weights, but {key}.{rivals[0]} is set too", fix)
        return _weights(table)
    if not rivals:
        inputs.warnings += _missing_weights(table)
    if models.weights is not None and len(models.weights) != len(table.lines):
        message = f"has {len(models.weights):,} weights for {len(table.lines):,} models"
        raise refusal(f"{key}.weights", message, "give one weight to each model")
    return models.weights


def _add_row(table: DataFile, row: int, inputs: PlanInputs) -> None:
    try:
        _add(name_in(table.columns["name"][row]), inputs)
    except BadValue as error:
        raise table.bad_cell("name", row, error) from None


def _missing_weights(table: DataFile) -> list[Note]:
    if "weight" in table.headings:
        lack, fix = "an empty weight column", "Fill it in, or remove it."
    elif table.other_headings:
        lack = "no weight column"
        fix = f"If {show(table.other_headings[0])} holds the weights, rename it to weight."
    else:
        return []
    message = f"{printable(table.path)} has {lack}, so every model is drawn equally often. {fix}"
    return [Note("no_weight_column", message)]


def _weights(table: DataFile) -> list[float]:
    weights: list[float] = table.numbers("weight").tolist()
    for row, weight in enumerate(weights):
        if not 0 <= weight <= limits.WEIGHT:
            error = BadValue(weight, f"must be from 0 to {limits.WEIGHT:,}", "correct it")
            raise table.bad_cell("weight", row, error)
    if not any(weights):
        raise table.refusal("has no weight above 0", "give at least one model a share")
    return weights


def _drop_titles(table: DataFile) -> None:
    """In a list with no header row, drops the rows at the top that are plainly not models."""
    names = [cell.strip() for cell in table.columns["name"]]
    weights = [cell.strip() for cell in table.columns["weight"]]
    archives = [name.endswith(".tar.gz") for name in names]
    weighted = [bool(weight and number_readings(weight)) for weight in weights]
    by_name = max(_title_rows(archives), _title_rows([" " not in name for name in names]))
    titles = max(by_name, _title_rows(weighted))
    is_set_apart = table.lines[titles] > table.lines[titles - 1] + 1
    lacks_only_weight = titles > by_name and not weights[titles - 1][:1].isalnum()
    may_be_model = any(weighted[:titles]) or lacks_only_weight
    if any(archives[:titles]) or (may_be_model and not is_set_apart):
        return
    for row in range(titles):
        table.warn_of_title(names[row], table.lines[row])
    table.keep_rows(slice(titles, None))


def _title_rows(has_trait: list[bool]) -> int:
    """How many rows at the top lack a trait that all the rest have. 0 if they are too many."""
    count = has_trait.count(False)
    are_at_top = any(has_trait) and not any(has_trait[:count])
    return count if are_at_top and count <= _TITLE_ROWS else 0


def _warn_of_doubts(table: DataFile) -> None:
    names = [cell.strip() for cell in table.columns["name"]]
    if TOTAL.fullmatch(names[-1]) and (names[-1][0].isupper() or any(table.last_row[1:])):
        doubt = "was taken as a model; if it is a total, remove it"
        table.warn(names[-1], table.lines[-1], doubt)
    if len(table.headings) != 1 or table.other_headings:
        return
    heading = table.headings["name"].strip()
    are_archives = all(name.endswith(".tar.gz") for name in names)
    if heading.lower() in ("model", "models", "names", "tenant") and not are_archives:
        doubt = (
            'was taken as the header row; write "name" in its place, or above it if it is a model'
        )
        table.warn(heading, table.header_line, doubt)
