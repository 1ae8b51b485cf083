"""Checks [models], and the stages' own."""

import re
from string import Formatter

from asyncbench.core import limits
from asyncbench.spec.checks.checker import Checker
from asyncbench.spec.checks.routing import (
    COMPONENT_TWICE,
    FOR_ENDPOINTS,
    STREAM_WITH_TARGET_MODEL,
    is_sagemaker,
    request_key,
)
from asyncbench.spec.paths import require_file
from asyncbench.spec.problems import show
from asyncbench.spec.sections import MODEL_SOURCES, Models, SpecRoot


def check_models(spec: SpecRoot, check: Checker) -> None:
    for key, models in spec.model_tables.items():
        _table(key, models, check)
        if models.given("send_as") and models.send_as != spec.send_as:
            message = f"is {show(models.send_as)}, but a run sends all its models in one way"
            check.add(f"{key}.send_as", message, "set it once, under [models]")
    if spec.model_tables and spec.send_as != "body":
        _routing(spec, check)


def _table(key: str, models: Models, check: Checker) -> None:
    if not check.one_of(key, models, MODEL_SOURCES):
        fix = "give names, file, or pattern with count"
        if key != "models":
            fix += ", since a stage's table takes nothing from [models]"
        check.missing(key, "names no models", fix, code="no_models")
    if models.pattern:
        _pattern(key, models, models.pattern, check)
    elif models.names is not None or models.file:
        check.unused(key, models, ("count", "start"), "pattern")
    if models.file:
        with check.problems.gathering():
            require_file(f"{key}.file", models.file)
    if models.names is not None and not 0 < len(models.names) <= limits.MODELS:
        message = f"has {len(models.names):,} names, but must have 1 to {limits.MODELS:,}"
        check.add(f"{key}.names", message, "list the models to call")
    if models.pick != "zipf" and check.is_whole(key):
        check.unused(key, models, ("skew",), 'pick = "zipf"')
    if models.weights is not None:
        check.one_of(key, models, ("pick", "weights"))
        count = len(models.names) if models.names else models.count
        if count and count != len(models.weights):
            message = f"has {len(models.weights):,} weights for {count:,} models"
            check.add(f"{key}.weights", message, "give one weight to each model")
        elif not any(models.weights):
            check.add(f"{key}.weights", "has no weight above 0", "give at least one model a share")


def _pattern(key: str, models: Models, pattern: str, check: Checker) -> None:
    if models.count is None:
        check.missing(key, "has a pattern but no count", "add one, such as count = 50")
    try:
        fields = [part[1:] for part in Formatter().parse(pattern) if part[1] is not None]
        # A huge width would be allocated before the name's length could be checked.
        valid = all(
            name == "i" and not re.search(r"\d{4}|[{c]", form or "") for name, form, _ in fields
        )
        valid = valid and bool(fields or models.count == 1) and bool(pattern.format(i=0))
    except ValueError:
        valid = False
    if not valid:
        message = f"is {show(pattern)}, but must hold {{i}} and no other braces"
        check.add(f"{key}.pattern", message, 'write it like "bert-v{i}.tar.gz" or "m-{i:03}"')


def _routing(spec: SpecRoot, check: Checker) -> None:
    if spec.target and spec.target.url:
        for key, models in spec.model_tables.items():
            check.unused(key, models, ("send_as",), FOR_ENDPOINTS)
    elif spec.send_as == "inference_component":
        if spec.target and spec.target.inference_component:
            check.add("target.inference_component", *COMPONENT_TWICE)
    elif is_sagemaker(spec) and check.is_whole("models"):
        for index, request in enumerate(spec.request):
            if request.stream:
                check.add(f"{request_key(spec, index)}.stream", *STREAM_WITH_TARGET_MODEL)
