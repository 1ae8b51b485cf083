"""The models of a plan, and how each request draws one."""

from asyncbench.core import limits
from asyncbench.core.plan import ModelMix
from asyncbench.spec.fields import model_name, resource_name
from asyncbench.spec.problems import BadValue, refusal, show
from asyncbench.spec.sections import ModelsSection


class ModelNames:
    """Numbers every model: first those of [models], then those that traces and bodies name."""

    def __init__(self, *, components: bool = False) -> None:
        self._check = resource_name if components else model_name
        self._numbers: dict[str, int] = {}

    def number(self, name: str) -> int:
        """Raises BadValue for a name that cannot be sent."""
        if (known := self._numbers.get(name)) is not None:
            return known
        number = self._numbers.setdefault(self._check(name), len(self._numbers))
        if number >= limits.MODELS:
            raise BadValue(name, f"is past the limit of {limits.MODELS:,} models", "use fewer")
        return number

    def names(self) -> tuple[str, ...]:
        return tuple(self._numbers)


def plan_mix(models: ModelsSection, names: ModelNames) -> ModelMix:
    key, listed, weights = _listed(models)
    for place, name in enumerate(listed):
        try:
            number = names.number(name)
        except BadValue as error:
            raise refusal(
                key, f"gives the name {show(name)}, which {error.cause}", error.fix
            ) from None
        if number != place:
            fix = "name each model once; to call one more often, give weights"
            raise refusal(key, f"gives the name {show(name)} twice", fix)
    if models.pick == "zipf":
        weights = [rank**-models.skew for rank in range(1, len(listed) + 1)]
    return ModelMix(
        count=len(listed),
        weights=None if weights is None else tuple(weights),
        round_robin=models.pick == "round-robin",
        send_as=models.send_as,
    )


def _listed(models: ModelsSection) -> tuple[str, list[str], list[float] | None]:
    if models.pattern:
        numbers = range(models.start, models.start + (models.count or 0))
        return "models.pattern", [models.pattern.format(i=i) for i in numbers], models.weights
    return "models.names", models.names or [], models.weights
