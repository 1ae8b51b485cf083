"""Makes a KServe v2 inference request, as JSON or in Triton's binary form."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from asyncbench.spec.sections import Tensor

_WORD_LETTERS = 8
# What a value takes in JSON, with its comma, at the least.
_JSON_BYTES = {"FP16": 12, "FP32": 19, "FP64": 19, "BOOL": 5, "BYTES": _WORD_LETTERS + 3}


def _dtype(datatype: str) -> np.dtype[Any]:
    if datatype == "BYTES":  # on the wire, each element follows its length
        return np.dtype([("length", "<u4"), ("word", f"S{_WORD_LETTERS}")])
    return np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")


def estimated_size(tensors: Sequence[Tensor], *, binary: bool) -> int:
    return sum(
        math.prod(tensor.shape[:64])
        * (_dtype(tensor.datatype).itemsize if binary else _JSON_BYTES.get(tensor.datatype, 2))
        for tensor in tensors
    )


def as_json(tensors: Sequence[Tensor], random: np.random.Generator) -> bytes:
    inputs = []
    for tensor in tensors:
        values = _values(tensor, random)
        data: Any = values.astype(np.float64) if values.dtype.kind == "f" else values
        if tensor.datatype == "BYTES":
            data = values["word"].astype(str).tolist()
        inputs.append(tensor.model_dump() | {"data": data})
    return orjson.dumps({"inputs": inputs}, option=orjson.OPT_SERIALIZE_NUMPY)


def as_binary(tensors: Sequence[Tensor], random: np.random.Generator) -> bytes:
    blocks = [_values(tensor, random).tobytes() for tensor in tensors]
    return b"".join([binary_head(tensors), *blocks])


def binary_head(tensors: Sequence[Tensor]) -> bytes:
    """The JSON that a binary body starts with. It does not depend on the seed."""
    inputs = []
    for tensor in tensors:
        size = estimated_size([tensor], binary=True)
        inputs.append(tensor.model_dump() | {"parameters": {"binary_data_size": size}})
    return orjson.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})


def _values(tensor: Tensor, random: np.random.Generator) -> NDArray[Any]:
    count, dtype = math.prod(tensor.shape), _dtype(tensor.datatype)
    if tensor.datatype == "BYTES":
        letters = random.integers(ord("a"), ord("z") + 1, count * _WORD_LETTERS, dtype=np.uint8)
        words = np.empty(count, dtype)
        words["length"], words["word"] = _WORD_LETTERS, letters.view(f"S{_WORD_LETTERS}")
        return words
    if dtype.kind == "f":
        return random.random(count, dtype=np.float32).astype(dtype)
    # Only 0 and 1 are valid at once as a token, a segment and an attention mask.
    return random.integers(0, 2, count, dtype=np.uint8).astype(dtype)
