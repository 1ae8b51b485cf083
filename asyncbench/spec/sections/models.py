"""The [models] table, which a stage may have too."""

from collections.abc import Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    Literal,
    TypedDict,
    Unpack,
)

from pydantic import Field, StrictInt

from asyncbench.core import limits
from asyncbench.spec import fields
from asyncbench.spec.fields import FiniteNumber, real, whole
from asyncbench.spec.sections.base import NestedTable, StrPath, key

ModelPick = Literal["uniform", "round-robin", "zipf"]
SendAs = Literal["target_model", "inference_component", "body"]
MODEL_SOURCES = ("names", "file", "pattern")
_ModelCount = Annotated[StrictInt, Field(ge=1, le=limits.MODELS), whole(50)]
_Skew = Annotated[FiniteNumber, Field(ge=0, le=50), real(1.2)]


class ModelsDict(TypedDict, total=False):
    names: Sequence[str] | None
    file: StrPath | None
    pattern: str | None
    count: int | None
    start: int | None
    pick: ModelPick | None
    skew: float | None
    weights: Sequence[float] | None
    send_as: SendAs | None


class Models(NestedTable):
    """The models to call, and how one is picked for each request."""

    _location = ("models",)

    names: list[fields.ModelName] | None = key("The models' names.")
    file: fields.FilePath | None = key("A file that lists the models.")
    pattern: fields.ModelName | None = key('A name with {i}, such as "m-{i:03}.tar.gz".')
    count: _ModelCount | None = key("With pattern: the number of models.")
    start: fields.CountFromZero = key("With pattern: the first i.", 0)
    pick: ModelPick = key("How each request's model is picked.", "uniform")
    skew: _Skew = key("With zipf: how strongly the first models are favoured.", 1.0)
    weights: list[fields.Weight] | None = key("In place of pick: one weight for each model.")
    send_as: SendAs = key("How the target is told the model.", "target_model")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ModelsDict]) -> None: ...
