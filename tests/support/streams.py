"""Event-stream frames, and tokens as model servers write them."""

import json
import struct
from itertools import pairwise
from zlib import crc32


def raw_frame(header_block, payload):
    prelude = struct.pack(">II", 16 + len(header_block) + len(payload), len(header_block))
    body = prelude + struct.pack(">I", crc32(prelude)) + header_block + payload
    return body + struct.pack(">I", crc32(body))


def header(name, kind, value):
    length = struct.pack(">H", len(value)) if kind in (6, 7) else b""
    return bytes([len(name.encode())]) + name.encode() + bytes([kind]) + length + value


def frame(headers, payload=b""):
    block = b"".join(header(name, 7, value.encode()) for name, value in headers.items())
    return raw_frame(block, payload)


def part(payload):
    return frame({":event-type": "PayloadPart", ":message-type": "event"}, payload)


def exception(kind, **fields):
    return frame({":exception-type": kind, ":message-type": "exception"}, line(fields))


def line(message):
    return json.dumps(message, ensure_ascii=False).encode() + b"\n"


def event(message):
    return b"data: " + line(message) + b"\n"


def chat(text):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": None}]}


def tgi(text, special=False):
    return {"token": {"id": 7, "text": text, "special": special}, "generated_text": None}


def pieces(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[a:b] for a, b in pairwise(edges) if a < b]
