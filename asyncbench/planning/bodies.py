"""Loads each request's bodies from its source, and makes the seeded ones."""

import base64
import hashlib
import json
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from asyncbench.core import limits
from asyncbench.core.bodies.base import Body, Headers
from asyncbench.core.bodies.packed import BodyBlock, PackedBodies
from asyncbench.core.plan import Bodies
from asyncbench.planning import tensors
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.lines import as_sent, find_lines
from asyncbench.planning.models import name_in
from asyncbench.planning.spool import spooled
from asyncbench.planning.tables.counting import count_lines, in_utf8
from asyncbench.planning.tables.read import read_table, read_unless_too_long
from asyncbench.planning.tables.table import DataFile, TableFormat
from asyncbench.planning.target import ARGUMENT_HEADERS, header_for
from asyncbench.spec.fields import line
from asyncbench.spec.paths import file_refusal
from asyncbench.spec.problems import BadValue, refusal, show, suggest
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
# Keeps the bodies' stream of the seed apart from those that draw times and models.
_BODY_STREAM = 0xB0D1E5

# EndpointName is ignored: the spec says where the load goes.
_ARGUMENTS = ("Body", "BodyBase64", "TargetModel", *ARGUMENT_HEADERS, "EndpointName")
_FORMAT = TableFormat(
    {argument: (argument,) for argument in _ARGUMENTS},
    limits.BODIES,
    "Body",
    models="TargetModel",
    has_bodies=True,
    has_comments=False,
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

    bodies: Bodies = (Body(b""),)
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


class _Slices:
    """Where each body is in its block, gathered for a PackedBodies."""

    def __init__(self) -> None:
        self._figures = array("I")

    @property
    def count(self) -> int:
        return len(self._figures) // 3

    def add(self, block: int, start: int, size: int) -> None:
        self._figures.extend((block, start, size))

    def of(self, blocks: Iterable[BodyBlock]) -> PackedBodies:
        columns = np.asarray(self._figures).reshape(-1, 3).T
        narrow = (column.astype(np.min_scalar_type(column.max())) for column in columns)
        return PackedBodies(tuple(blocks), *narrow)


def _pack(bodies: Iterable[Body]) -> PackedBodies:
    """The bodies, in one block for those with the same headers and model."""
    blocks: dict[tuple[Headers, int | None], tuple[int, bytearray]] = {}
    slices = _Slices()
    for body in bodies:
        number, data = blocks.setdefault((body.headers, body.model), (len(blocks), bytearray()))
        slices.add(number, len(data), len(body.data))
        data += body.data
    return slices.of(BodyBlock(spooled(data), *shared) for shared, (_, data) in blocks.items())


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
        first_type = _content_type(paths[0], request)

        def own_headers(path: Path) -> Headers:
            """A glob may mix types. A body whose type differs from the first carries its own."""
            kind = _content_type(path, request)
            return () if has_type or kind == first_type else (("Content-Type", kind),)

        def read(inputs: PlanInputs) -> BodySource:
            bodies: Bodies
            if request.lines:
                bodies = self._lines(key, {path: own_headers(path) for path in paths}, inputs)
            else:
                bodies = tuple(Body(self._cache.read(key, at), own_headers(at)) for at in paths)
            return BodySource(bodies, (("Content-Type", first_type),))

        if not request.lines:
            self._check_count(key, len(paths))
        source, _ = self._inputs.load(key, ("files", pattern, bool(request.lines), has_type), read)
        self._spend(key, bodies=len(source.bodies))
        return source

    def _lines(self, key: str, files: dict[Path, Headers], inputs: PlanInputs) -> PackedBodies:
        blocks: list[BodyBlock] = []
        slices = _Slices()

        def check(pieces: Iterator[bytes]) -> None:
            for count in count_lines(in_utf8(pieces)):
                self._check_count(key, slices.count + count)

        for path, headers in files.items():
            kept = self._cache.keep(key, path, check)
            data = as_sent(key, path, written := kept[:])
            for start, end in find_lines(key, path, data, inputs.warnings):
                slices.add(len(blocks), start, end - start)
            self._check_count(key, slices.count)
            blocks.append(BodyBlock(kept if data is written else spooled(data), headers))
        return slices.of(blocks)

    def _invoke_args(self, key: str, pattern: str, *, streams: bool) -> BodySource:
        paths = self._find(key, pattern)

        def rows(inputs: PlanInputs) -> Iterator[Body]:
            files = (read_invoke_args(key, path, inputs, streams=streams) for path in paths)
            for count, body in enumerate(chain.from_iterable(files), 1):
                self._check_count(key, count)
                yield body

        identity = ("invoke_args", pattern, streams)
        packed, numbers = self._inputs.load(key, identity, lambda inputs: _pack(rows(inputs)))
        self._spend(key, bodies=len(packed))

        def with_plans_models() -> BodySource:
            blocks = tuple(
                block if block.model is None else block._replace(model=numbers[block.model])
                for block in packed.blocks
            )
            return BodySource(replace(packed, blocks=blocks), (("Content-Type", BINARY),))

        return self._cache.once((packed, numbers), with_plans_models)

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


def read_invoke_args(key: str, path: Path, inputs: PlanInputs, *, streams: bool) -> Iterator[Body]:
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
                    data = body_in(argument, cell, data)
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
    start = read_unless_too_long(key, str(path), _FORMAT, inputs)[:8]
    if path.suffix.lower() in (".pkl", ".pickle") or re.match(rb"\x80[\x02-\x05]|\(lp0\n", start):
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


def body_in(argument: str, cell: Any, earlier: bytes | None) -> bytes:
    """The body in a cell under Body or BodyBase64. Raises BadValue."""
    if argument == "Body":
        return (cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)).encode()
    if earlier:
        raise BadValue(cell, "cannot go with Body", "keep one of the two")
    try:
        return base64.b64decode("".join(str(cell).split()), validate=True)
    except ValueError:
        raise BadValue(cell, "is not base64", "write base64.b64encode(body).decode()") from None
