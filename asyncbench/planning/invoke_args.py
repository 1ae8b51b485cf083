"""Turns saved InvokeEndpoint arguments into bodies, each with its own headers and model."""

import base64
import json
import re
from pathlib import Path
from typing import Any

from asyncbench.core import limits
from asyncbench.core.plan import Body
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.models import name_in
from asyncbench.planning.rows import DataFile, TableFormat, read_table
from asyncbench.planning.target import ARGUMENT_HEADERS, header_for
from asyncbench.spec.fields import line
from asyncbench.spec.paths import file_refusal
from asyncbench.spec.problems import BadValue, show, suggest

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
    data = inputs.cache.read(key, path)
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
