"""Loads each request's bodies from its source, and makes the seeded ones."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from asyncbench.core import limits
from asyncbench.core.errors import Note
from asyncbench.core.plan import Body, Headers
from asyncbench.planning import tensors
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.models import name_in
from asyncbench.planning.rows import DataFile, TableFormat, read_table, read_unless_too_long
from asyncbench.planning.target import ARGUMENT_HEADERS, header_for
from asyncbench.spec.fields import line
from asyncbench.spec.paths import decode, file_refusal, with_plain_line_ends
from asyncbench.spec.problems import BadValue, printable, refusal, show, suggest
from asyncbench.spec.sections import RequestSpec

JSON = "application/json"
BINARY = "application/octet-stream"
TRITON_BINARY = "application/vnd.sagemaker-triton.binary+json;json-header-size="
_JSON_LINES = "application/jsonlines"
_TYPE_BY_SUFFIX = {
    ".json": JSON,
    ".jsonl": _JSON_LINES,
    ".ndjson": _JSON_LINES,
    ".csv": "text/csv",
    ".txt": "text/plain",
    ".xml": "application/xml",
    ".npy": "application/x-npy",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".png": "image/png",
    ".wav": "audio/wav",
}
_LINE = re.compile(rb"[^\r\n]+")
# Keeps the bodies' stream of the seed apart from those that draw times and models.
_BODY_STREAM = 0xB0D1E5

# EndpointName is ignored: the spec says where the load goes.
_ARGUMENTS = ("Body", "BodyBase64", "TargetModel", *ARGUMENT_HEADERS, "EndpointName")
_FORMAT = TableFormat(
    {argument: (argument,) for argument in _ARGUMENTS}, limits.BODIES, "Body", has_bodies=True
)
_SECRET = ("Body", "BodyBase64", "CustomAttributes")
_CONVERT_PICKLE = """if you trust the file, convert it to JSON Lines with this Python:
    import base64, json, pickle
    with open({source!r}, "rb") as source, open({result!r}, "w") as result:
        for args in pickle.load(source):
            body = args.pop("Body")
            body = body.encode() if isinstance(body, str) else body
            args["BodyBase64"] = base64.b64encode(body).decode()
            print(json.dumps(args), file=result)"""


@dataclass(frozen=True)
class BodyRecipe:
    """A request whose body is made from the seed. Equal recipes make equal bodies."""

    text: str
    request: RequestSpec = field(compare=False)


@dataclass(frozen=True, eq=False)
class BodySource:
    """The bodies of one request, and the headers that describe them unless the spec does."""

    bodies: tuple[Body, ...] = (Body(b""),)
    headers: Headers = ()
    recipe: BodyRecipe | None = None  # if set, `bodies` is a placeholder


def make_seeded_bodies(recipes: Sequence[BodyRecipe], seed: int) -> list[Body]:
    """One body for each recipe. They draw in turn from one generator."""
    random = np.random.default_rng([_BODY_STREAM, seed])
    bodies = []
    for request in (recipe.request for recipe in recipes):
        encode = tensors.as_binary if request.binary else tensors.as_json
        size = request.random or 0
        bodies.append(
            Body(encode(request.tensors, random) if request.tensors else random.bytes(size))
        )
    return bodies


def bodies_digest(sources: Sequence[BodySource]) -> str:
    """A short hash of the bodies. A seeded one counts by its recipe, whatever the seed."""
    digest = hashlib.sha256()
    for source in sources:
        if source.recipe:
            digest.update(source.recipe.text.encode())
            continue
        for body in source.bodies:
            digest.update(len(body.data).to_bytes(8))
            digest.update(body.data)
    return digest.hexdigest()[:16]


class BodyLoader:
    """Loads the bodies of one plan. The limits are checked before the memory is spent."""

    def __init__(self, inputs: PlanInputs) -> None:
        self._inputs, self._cache = inputs, inputs.cache
        self._bodies = self._bytes = 0

    def load(self, key: str, request: RequestSpec, *, sagemaker: bool) -> BodySource:
        if request.random is not None or request.tensors:
            return self._seeded(key, request, sagemaker=sagemaker)
        if request.body is not None:
            body: str | bytes = request.body
            return self._inline(body.encode() if isinstance(body, str) else body, BINARY)
        if request.json_value is not None:
            return self._inline(json.dumps(request.json_value, ensure_ascii=False).encode(), JSON)
        if request.invoke_args:
            streams = sagemaker and request.stream
            return self._invoke_args(f"{key}.invoke_args", request.invoke_args, streams=streams)
        if pattern := request.file or request.lines:
            return self._files(f"{key}.{'file' if request.file else 'lines'}", pattern, request)
        return self._cache.once("no body", BodySource)

    def _inline(self, data: bytes, content_type: str) -> BodySource:
        source = BodySource((Body(data),), (("Content-Type", content_type),))
        return self._cache.once(("inline", data, content_type), lambda: source)

    def _seeded(self, key: str, request: RequestSpec, *, sagemaker: bool) -> BodySource:
        headers = {"Content-Type": BINARY}
        if request.tensors:
            size = tensors.estimated_size(request.tensors, binary=request.binary)
            self._spend(f"{key}.tensors", size=size)
            head = len(tensors.binary_head(request.tensors))
            if not request.binary:
                headers["Content-Type"] = JSON
            elif sagemaker:  # it drops Triton's own header, so the length goes in the content type
                headers["Content-Type"] = f"{TRITON_BINARY}{head}"
            else:
                headers["Inference-Header-Content-Length"] = str(head)
        else:
            self._spend(f"{key}.random", size=request.random or 0)
        recipe = BodyRecipe(repr((request.random, request.tensors, request.binary)), request)
        source = BodySource(headers=tuple(headers.items()), recipe=recipe)
        return self._cache.once((recipe, source.headers), lambda: source)

    def _files(self, key: str, pattern: str, request: RequestSpec) -> BodySource:
        paths = self._find(key, pattern)
        has_type = bool(request.content_type) or "content-type" in map(str.lower, request.headers)

        def read(inputs: PlanInputs) -> BodySource:
            bodies: list[Body] = []
            first_type = _content_type(paths[0], request)
            for path in paths:
                # A glob may mix types. A body whose type differs from the first carries its own.
                kind = _content_type(path, request)
                own = () if has_type or kind == first_type else (("Content-Type", kind),)
                data = self._cache.read(key, path)
                for body in _lines(key, path, data, inputs.warnings) if request.lines else [data]:
                    bodies.append(Body(body, own))
                    self._check_count(key, len(bodies))
            return BodySource(tuple(bodies), (("Content-Type", first_type),))

        source, _ = self._inputs.load(key, ("files", pattern, bool(request.lines), has_type), read)
        self._spend(key, bodies=len(source.bodies))
        return source

    def _invoke_args(self, key: str, pattern: str, *, streams: bool) -> BodySource:
        paths = self._find(key, pattern)

        def read(inputs: PlanInputs) -> BodySource:
            bodies: list[Body] = []
            for path in paths:
                bodies += read_invoke_args(key, path, inputs, streams=streams)
                self._check_count(key, len(bodies))
            return BodySource(tuple(bodies), (("Content-Type", BINARY),))

        source, numbers = self._inputs.load(key, ("invoke_args", pattern, streams), read)
        self._spend(key, bodies=len(source.bodies))
        bodies = (
            body if body.model is None else replace(body, model=numbers[body.model])
            for body in source.bodies
        )
        return self._cache.once((source, numbers), lambda: replace(source, bodies=tuple(bodies)))

    def _find(self, key: str, pattern: str) -> list[Path]:
        paths, size = self._cache.find(key, pattern)
        self._spend(key, size=size)
        return paths

    def _check_count(self, key: str, more: int) -> None:
        if self._bodies + more > limits.BODIES:
            message = f"takes the number of bodies past the limit of {limits.BODIES:,}"
            raise refusal(key, message, "use a sample of them")

    def _spend(self, key: str, *, bodies: int = 0, size: int = 0) -> None:
        self._check_count(key, bodies)
        if self._bytes + size > limits.TOTAL_BODY_BYTES:
            message = f"takes the bodies past the limit of {limits.TOTAL_BODY_BYTES:,} bytes in all"
            raise refusal(key, message, "use fewer or smaller bodies")
        self._bodies += bodies
        self._bytes += size


def _content_type(path: Path, request: RequestSpec) -> str:
    kind = _TYPE_BY_SUFFIX.get(path.suffix.lower(), BINARY)
    return JSON if request.lines and kind == _JSON_LINES else kind


def _lines(key: str, path: Path, data: bytes, warnings: list[Note]) -> Iterator[bytes]:
    """Each line that is not blank. Only a file in UTF-16 or with a byte order mark is decoded."""
    if json.detect_encoding(data) != "utf-8":
        data = with_plain_line_ends(decode(key, path, data)).encode()
    count, is_array, doubt = 0, False, ""
    for match in _LINE.finditer(data):
        if not (line := match[0].strip()):
            continue
        count += 1
        if not doubt and line.startswith((b"[", b"{")):
            try:
                is_array = isinstance(orjson.loads(line), list)
            except orjson.JSONDecodeError as error:
                if 0 < len(error.doc) <= error.pos:  # it was sound up to the end of the line
                    number = data.count(b"\n", 0, match.start()) + 1
                    doubt = f"has JSON that goes on past line {number:,}"
        yield match[0]
    if not count:
        raise file_refusal(key, path, "has no lines", "put one body on each line")
    if count == 1 and is_array:
        doubt = "is one JSON array"
    if doubt:
        message = (
            f"{printable(str(path))} {doubt}, but each line is sent as one body. Put one "
            "whole body on each line (jq -c '.[]' splits an array), or use file to send it all."
        )
        warnings.append(Note("not_json_lines", message))


def read_invoke_args(key: str, path: Path, inputs: PlanInputs, *, streams: bool) -> list[Body]:
    """A body for each row. `streams` says that they go to SageMaker's streaming call."""
    table = _table(key, path, inputs)
    model_argument = "InferenceComponentName" if inputs.are_components else "TargetModel"

    def read_row(row: int) -> Body:
        data, headers, model = None, [], None
        for argument, cells in table.columns.items():
            if (cell := cells[row]) is None or (cell == "" and argument != "Body"):
                continue
            try:
                if argument in ("Body", "BodyBase64"):
                    data = _body(argument, cell, data)
                elif argument == model_argument:
                    model = inputs.model_number(name_in(cell))
                elif argument == "TargetModel":
                    raise BadValue(cell, "cannot go with inference components", "remove it")
                elif argument != "EndpointName":
                    name = header_for(argument, sagemaker_stream=streams)
                    headers.append((name, line(cell)))
                    if argument == "CustomAttributes":
                        inputs.secrets.add(cell)
            except BadValue as error:
                raise table.bad_cell(argument, row, error, secret=argument in _SECRET) from None
        if data is None:
            cause = f"has no Body at line {table.lines[row]:,}"
            raise table.refusal(cause, "give Body as text, or BodyBase64 for bytes")
        return Body(data, tuple(headers), model)

    return table.read_rows(read_row)


def _table(key: str, path: Path, inputs: PlanInputs) -> DataFile:
    data = read_unless_too_long(key, str(path), _FORMAT, inputs)
    if path.suffix.lower() in (".pkl", ".pickle") or re.match(rb"\x80[\x02-\x05]|\(lp0\n", data):
        fix = _CONVERT_PICKLE.format(source=str(path), result=f"{path.with_suffix('')}-args.jsonl")
        raise file_refusal(key, path, "is a pickle, and loading one can run any code", fix)
    table = read_table(key, str(path), _FORMAT, inputs)
    if "Body" not in table.columns and "BodyBase64" not in table.columns:
        fix = 'write each line like {"Body": "1,2"}; for a file of bare bodies, use lines'
        raise table.refusal("has no Body or BodyBase64", fix)
    for heading in table.other_headings:
        cause = f"has {show(heading)}, which is not an argument of InvokeEndpoint"
        raise table.refusal(cause, suggest(heading, _ARGUMENTS))
    return table


def _body(argument: str, cell: Any, earlier: bytes | None) -> bytes:
    if argument == "Body":
        return (cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)).encode()
    if earlier:
        raise BadValue(cell, "cannot go with Body", "keep one of the two")
    try:
        return base64.b64decode("".join(str(cell).split()), validate=True)
    except ValueError:
        raise BadValue(cell, "is not base64", "write base64.b64encode(body).decode()") from None
