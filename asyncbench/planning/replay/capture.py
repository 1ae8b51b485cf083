"""Reads a file of SageMaker's Data Capture, a line at a time."""

import base64
import io
import json
import re
from array import array
from datetime import datetime
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np
import orjson

from asyncbench.core import limits
from asyncbench.core.bodies.base import CapturedReply
from asyncbench.core.bodies.rows import RowArguments
from asyncbench.core.plan import DATA_CAPTURE
from asyncbench.planning.replay.parts import FileRows, ReadOptions, RowTimes, unix_time
from asyncbench.planning.replay.store import RowWriter
from asyncbench.spec.fields import line as one_line
from asyncbench.spec.problems import BadValue, refusal, show

_TIME, _CONTENT_TYPE = "inferenceTime", "observedContentType"
_INPUT, _OUTPUT = "endpointInput", "endpointOutput"
_FIXED = {"time": _TIME, "Body": _INPUT, "ContentType": _CONTENT_TYPE}
_METADATA = ("eventId", "inferenceId", "customAttributes")
_SIGN = re.compile(r'"captureData"\s*:\s*\{\s*(?:"endpoint(?:In|Out)put"|\})')
_MEND = "copy the file again, or remove that line"


class _BadRecord(Exception):
    """What a line has or lacks, and the fix."""


def is_capture(start: bytes) -> bool:
    """Whether a file that begins so is one."""
    return bool(_SIGN.search(start.decode(json.detect_encoding(start), errors="ignore")))


class CaptureReader:
    """Reads the capture files of one trace."""

    def __init__(self, options: ReadOptions, writer: RowWriter) -> None:
        self.rows = self.unanswered = 0  # so far; the second had no captured reply
        self._options, self._writer = options, writer
        self._sends_bodies = options.wants_bodies and not options.leaves_out("Body")
        self._sends_type = "ContentType" in options.named or (
            self._sends_bodies and not options.leaves_out("ContentType")
        )
        # The key of eventMetadata that gives each other argument, or the model.
        self._keys = {name: key for name, key in options.named.items() if name not in _FIXED}
        if self._sends_bodies and not options.leaves_out("CustomAttributes"):
            self._keys.setdefault("CustomAttributes", "customAttributes")
        self._model_key = self._keys.pop("model", None)
        self._is_stored = self._sends_bodies or self._sends_type or bool(self._keys)

    def read(self, name: str, stream: IO[bytes]) -> FileRows:
        self._check_options()
        encoding = json.detect_encoding(stream.read(4))
        stream.seek(0)
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        seconds, lines, models = array("d"), array("I"), []
        seen: dict[str, None] = {}
        number = 0
        try:
            for number, line in enumerate(iter(partial(text.readline, limits.LINE_BYTES), ""), 1):
                if line.isspace() or line.startswith(("#", "//", "```", "\x1a")):
                    continue
                sides, metadata = _parsed(line)
                seen |= sides
                seen |= metadata
                seconds.append(_inference_time(metadata.get(_TIME)))
                lines.append(number)
                if self._model_key:
                    models.append(_text(metadata.get(self._model_key)))
                if self._is_stored:
                    self._store(name, number, sides, metadata)
                if self.rows + len(lines) > limits.TRACE_ROWS:
                    raise _BadRecord(f"a row past the limit of {limits.TRACE_ROWS:,}", "use a part")
        except _BadRecord as error:
            what, fix = error.args
            raise self._options.refusal(name, f"has {what} at line {number:,}", fix) from None
        self.rows += len(lines)
        times = RowTimes(np.asarray(seconds), 0.0, "zoned", "ISO 8601")
        used = {
            column: key for column, key in self._used().items() if key in {*seen, _CONTENT_TYPE}
        }
        ignored = [key for key in seen if key not in used.values()]
        latest_line = lines[times.seconds.argmax()] if lines else 0
        return FileRows(name, DATA_CAPTURE, times, latest_line, used, ignored, models or None)

    def _used(self) -> dict[str, str]:
        fixed = {
            "time": _TIME,
            "model": self._model_key,
            "Body": self._sends_bodies and _INPUT,
            "ContentType": self._sends_type and _CONTENT_TYPE,
            "reply": self._sends_bodies and self._options.wants_replies and _OUTPUT,
        }
        return {column: key for column, key in fixed.items() if key} | self._keys

    def _check_options(self) -> None:
        options = self._options
        if options.time_unit:
            cause = "is set, but the times of Data Capture are dates"
            raise refusal(f"{options.key}.time_unit", cause, "remove it")
        for column, key in options.named.items():
            known = (_FIXED[column],) if column in _FIXED else _METADATA
            if key not in known or column in ("date", "BodyBase64"):
                cause = f"is {show(key)}, but Data Capture has no such field for it"
                fix = f"remove it, or use {' or '.join(known)}"
                raise refusal(f"{options.key}.columns.{column}", cause, fix)

    def _store(self, name: str, number: int, sides: dict[str, Any], metadata: Any) -> None:
        sent, answered = sides.get(_INPUT), sides.get(_OUTPUT)
        body, reply = b"", None
        if self._sends_bodies:
            if not sent:
                fix = "capture inputs too; to replay only the times, give [request] a body"
                raise _BadRecord(f"no {_INPUT}", fix)
            body, self._writer.has_bodies = _content(_INPUT, sent), True
            if self._options.wants_replies and answered:
                kind = f"{answered.get('encoding')} {answered.get(_CONTENT_TYPE)}"
                reply = CapturedReply(_content(_OUTPUT, answered), "csv" in kind.lower())
                self._writer.has_replies = True
            self.unanswered += reply is None
        arguments: RowArguments = ()
        if self._sends_type and sent and (content_type := _text(sent.get(_CONTENT_TYPE))):
            arguments = (("ContentType", content_type),)
        for argument, key in self._keys.items():
            if value := _text(metadata.get(key)):
                arguments += ((argument, value),)
        self._writer.add(name, number, arguments, body, reply)


def _parsed(line: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A record's two sides, and its metadata."""
    if len(line) >= limits.LINE_BYTES:
        raise _BadRecord(f"a record of over {limits.LINE_BYTES:,} bytes", "put one on each line")
    try:
        record = orjson.loads(line.lstrip("\ufeff"))  # joined files keep their byte order marks
    except orjson.JSONDecodeError:
        fix = f"{_MEND}; each line must be one record, as from jq -c (for an array, jq -c '.[]')"
        raise _BadRecord("damaged JSON", fix) from None
    match record:
        case {"captureData": dict(sides), "eventMetadata": dict(metadata)}:
            if all(isinstance(sides.get(side), dict | None) for side in (_INPUT, _OUTPUT)):
                return sides, metadata
    raise _BadRecord("something other than a captured call", _MEND)


def _content(name: str, side: dict[str, Any]) -> bytes:
    data, encoding = side.get("data"), str(side.get("encoding")).upper()
    if not isinstance(data, str) or encoding not in ("BASE64", "CSV", "JSON"):
        raise _BadRecord(f"an {name} with no data in CSV, JSON or BASE64", _MEND)
    try:
        return base64.b64decode(data, validate=True) if encoding == "BASE64" else data.encode()
    except ValueError:
        raise _BadRecord(f"an {name} that is not base64", _MEND) from None


def _inference_time(value: Any) -> float:
    try:
        return _parsed_time(value)
    except (ValueError, TypeError, OverflowError):
        raise _BadRecord(f"no {_TIME} in ISO 8601", _MEND) from None


@lru_cache(maxsize=1024)
def _parsed_time(text: str) -> float:
    return unix_time(datetime.fromisoformat(text))


def _text(value: Any) -> str:
    """A header's value. SageMaker may keep CustomAttributes as a list."""
    try:
        return _checked(",".join(value) if isinstance(value, list) else value) if value else ""
    except (BadValue, TypeError):
        raise _BadRecord("a value that cannot be sent in a header", _MEND) from None


_checked = lru_cache(maxsize=1024)(one_line)
