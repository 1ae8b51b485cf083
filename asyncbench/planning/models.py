"""The models of a plan, and how each request draws one."""

from dataclasses import replace
from typing import Any

from asyncbench.core import limits
from asyncbench.core.errors import Note
from asyncbench.core.plan import ModelMix
from asyncbench.planning.cache import FileCache
from asyncbench.planning.rows import SPREADSHEET_ERROR, DataFile, is_number, numbers, read_table
from asyncbench.spec.fields import model_name, resource_name, text
from asyncbench.spec.problems import BadValue, printable, refusal, show
from asyncbench.spec.sections import Models

MODEL_HEADINGS = ("model", "target model", "model name", "model id", "inference component")
_HEADINGS = {
    "name": (*MODEL_HEADINGS, "name", "models", "names", "tenant"),
    "weight": ("weight", "weights", "share"),
}
_TITLE_ROWS = 5


class ModelNames:
    """Numbers models in the order in which they are first named."""

    def __init__(self, are_components: bool) -> None:
        self.are_components = are_components
        self._numbers: dict[str, int] = {}

    def number(self, name: str) -> int:
        """Raises BadValue for a name that cannot be sent."""
        if (known := self._numbers.get(name)) is not None:
            return known
        checked = resource_name(name) if self.are_components else model_name(name)
        number = self._numbers.setdefault(checked, len(self._numbers))
        if number >= limits.MODELS:
            raise BadValue(name, f"is past the limit of {limits.MODELS:,} models", "use fewer")
        return number

    def merge(self, key: str, other: "ModelNames") -> tuple[int, ...]:
        """Adds the names of `other`, and returns the number that each has here."""
        numbers = tuple(self._numbers.setdefault(name, len(self)) for name in other.names())
        if len(self) > limits.MODELS:
            raise refusal(key, f"takes the models past the limit of {limits.MODELS:,}", "use fewer")
        return numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def names(self) -> tuple[str, ...]:
        return tuple(self._numbers)


def name_in(cell: Any) -> str:
    """The name in a table's cell, or "" for none. Raises BadValue."""
    name = "" if cell is None else text(str(cell) if type(cell) is int else cell).strip()
    if SPREADSHEET_ERROR.fullmatch(name):
        raise BadValue(name, "is a spreadsheet's error", "repair the formula, and save it again")
    return name


def names_for(models: Models | None) -> ModelNames:
    return ModelNames(are_components=models is not None and models.send_as == "inference_component")


def load_mix(models: Models, cache: FileCache, names: ModelNames, warnings: list[Note]) -> ModelMix:
    """How to draw the models of [models]. They are added to `names`, which must be empty."""
    mix, listed, notes = cache.once(models.model_dump_json(), lambda: _read_mix(models, cache))
    names.merge("models", listed)
    warnings += notes
    return mix


def _read_mix(models: Models, cache: FileCache) -> tuple[ModelMix, ModelNames, list[Note]]:
    names = names_for(models)
    warnings: list[Note] = []
    if models.file:
        weights = _from_file(models, cache.read("models.file", models.file), names, warnings)
    else:
        weights = _from_spec(models, names)
    count = len(names)
    if models.pick == "zipf":
        weights = [rank**-models.skew for rank in range(1, count + 1)]
    mix = ModelMix(
        count=count,
        weights=None if weights is None else tuple(weights),
        round_robin=models.pick == "round-robin",
        send_as=models.send_as,
    )
    return mix, names, warnings


def _add(name: str, names: ModelNames) -> None:
    known = len(names)
    if names.number(name) < known:
        fix = "name each model once; to call one more often, give weights"
        raise BadValue(name, "is there twice", fix)


def _from_spec(models: Models, names: ModelNames) -> list[float] | None:
    key, listed = "models.names", models.names or []
    if models.pattern:
        figures = range(models.start, models.start + (models.count or 0))
        key, listed = "models.pattern", [models.pattern.format(i=i) for i in figures]
    for name in listed:
        try:
            _add(name, names)
        except BadValue as error:
            message = f"gives the name {show(name)}, which {error.cause}"
            raise refusal(key, message, error.fix) from None
    return models.weights


def _from_file(
    models: Models, data: bytes, names: ModelNames, warnings: list[Note]
) -> list[float] | None:
    table = read_table(
        "models.file", str(models.file), data, _HEADINGS, limits.MODELS + _TITLE_ROWS
    )
    if not table.has_header:
        table = _by_position(table, warnings)
    if "name" not in table.columns:
        raise table.refusal("has no name column", "start it with the header row name,weight")
    table.read_rows(lambda row: _add_row(table, row, names))
    if any(cell not in (None, "") for cell in table.columns.get("weight", ())):
        if rivals := models.given("pick", "weights"):
            fix = f"remove models.{rivals[0]}, or the file's weights"
            raise table.refusal(f"has weights, but models.{rivals[0]} is set too", fix)
        return _weights(table)
    if not models.given("pick", "weights"):
        warnings += _missing_weights(table)
    if models.weights is not None and len(models.weights) != len(table.lines):
        message = f"has {len(models.weights):,} weights for {len(table.lines):,} models"
        raise refusal("models.weights", message, "give one weight to each model")
    return models.weights


def _add_row(table: DataFile, row: int, names: ModelNames) -> None:
    try:
        _add(name_in(table.columns["name"][row]), names)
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
    weights: list[float] = table.convert("weight", numbers).tolist()
    for row, weight in enumerate(weights):
        if not 0 <= weight <= limits.WEIGHT:
            error = BadValue(weight, f"must be from 0 to {limits.WEIGHT:,}", "correct it")
            raise table.bad_cell("weight", row, error)
    if not any(weights):
        raise table.refusal("has no weight above 0", "give at least one model a share")
    return weights


def _by_position(table: DataFile, warnings: list[Note]) -> DataFile:
    """Names, then any weights, less the rows at the top that are plainly not models."""
    names = [cell.strip() for cell in table.columns["0"]]
    weights = [cell.strip() for cell in table.columns.get("1", [""] * len(names))]
    titles = _title_rows(names, weights)
    if any(cell.strip() for cell in table.columns.get("2", [])[titles:]):
        fix = "put one model on each line, or add a header row with name and weight"
        raise table.refusal("has more than two columns and no header row", fix)
    if titles:
        message = (
            f"{printable(table.path)} starts with {show(names[0])}, which was taken as a title. "
            'If it is a model, put the header row "name" above it.'
        )
        warnings.append(Note("title_skipped", message))
    columns = {"name": names[titles:], "weight": weights[titles:]}
    return replace(table, columns=columns, lines=table.lines[titles:])


def _title_rows(names: list[str], weights: list[str]) -> int:
    """How many rows at the top lack a trait of a model that all the others have."""
    traits = (
        [name.endswith(".tar.gz") for name in names],
        [is_number(weight) for weight in weights],
        [" " not in name for name in names],
    )
    archives, _, unspaced = traits
    for trait in traits:
        first = trait.index(True) if any(trait) else 0
        # An archive or a plain word above the weights is a model whose weight was forgotten.
        forgotten = trait is not archives and any(
            archives[row] or (unspaced[row] and not weights[row]) for row in range(first)
        )
        if 0 < first <= _TITLE_ROWS and all(trait[first:]) and not forgotten:
            return first
    return 0
