"""Damages saved files at random, and reads them in every way that a user can."""

import base64
import copy
import json
import zlib
from contextlib import suppress

import asyncbench as ab
from asyncbench.reports.formats import FORMATS, write_report

VALUES = [
    *(None, True, False, 0, 1, -1, 2, 0.5, -0.5, 10**6, 10**12, 2**63 - 1, 2**64 - 1),
    *(1e308, -1e308, 5e-324, 1e-20, 1e18),
    *("", "x", "7", "NaN", "inf", "../x", "\0", "failed", "inconclusive", "generator", "p99 < 1s"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2026-01-01"),
    *([], {}, [None], [[]], [{}], [1], [1, 2, 3], ["a", "b"], {"a": None}, {"a": {"b": 1}}),
    json.loads("[" * 300 + "]" * 300),
]


def with_bytes_damaged(data, draws):
    start = draws.randrange(len(data))
    end = start + draws.choice([1, 1, 2, 10, 100, 5000])
    digits = [at for at in range(start, min(start + 200, len(data))) if data[at] in b"0123456789"]
    if digits and draws.random() < 0.4:
        at = draws.choice(digits)
        return data[:at] + draws.choice([b"", b"0", b"9", b"-", b"e9", b"99999"]) + data[at + 1 :]
    lines = data.splitlines(keepends=True)
    line = draws.randrange(len(lines))
    return draws.choice(
        [
            data[:start],
            data[:start] + data[end:],
            data[:end] + data[start:],
            data[:start] + bytes(end - start) + data[end:],
            data[:start] + draws.randbytes(end - start) + data[end:],
            data[:start] + bytes([data[start] ^ 1 << draws.randrange(8)]) + data[start + 1 :],
            b"".join(lines[:line] + lines[line + 1 :]),
            b"".join(lines[: line + 1] + lines[line:]),
        ]
    )


def with_structure_damaged(data, draws):
    """One to three values of a JSON document are replaced, lost, doubled or cut."""
    document = json.loads(data)
    for _ in range(draws.choice([1, 1, 1, 2, 3])):
        holder, key = _place(document, draws)
        other, other_key = _place(document, draws)
        value, choice = holder[key], draws.random()
        if choice < 0.2:
            del holder[key]
        elif choice < 0.3 and isinstance(holder, list):
            holder.insert(key, copy.deepcopy(value))
        elif choice < 0.3:
            holder[f"{key}x"] = holder.pop(key)
        elif choice < 0.4:
            holder[key] = copy.deepcopy(other[other_key])
        elif choice < 0.6 and key in ("hdr", "tally") and isinstance(value, str):
            with suppress(ValueError, zlib.error):
                holder[key] = _with_content_damaged(value, draws)
        elif choice < 0.7 and isinstance(value, str | list):
            holder[key] = value[: draws.randrange(len(value) + 1)]
        else:
            holder[key] = json.loads(json.dumps(draws.choice(VALUES)))
    return json.dumps(document).encode()


def with_a_line_damaged(data, draws):
    lines = data.splitlines()
    at = draws.choice([0, draws.randrange(len(lines))])
    lines[at] = with_structure_damaged(lines[at], draws)
    return b"\n".join(lines) + b"\n"


def _place(document, draws):
    holder = document
    while True:
        key = draws.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list)) or draws.random() < 0.2:
            return holder, key
        holder = holder[key]


def _with_content_damaged(text, draws):
    """A histogram or a tally with other bytes inside, and a checksum that is right."""
    raw = base64.b64decode(text)
    content = bytearray(zlib.decompress(raw[8:]))
    for _ in range(draws.choice([1, 2, 8])):
        content[draws.randrange(len(content))] = draws.choice([0, 1, 127, 128, 255])
    packed = zlib.compress(content)
    head = raw[:4] + len(packed).to_bytes(4) if text.startswith("HIST") else raw[:8]
    return base64.b64encode(head + packed).decode()


def read_every_way(path, sound, scratch):
    """Returns False if the file is refused. One that opens must then give every report."""
    is_experiment = path.name == "experiment.json"
    try:
        saved = ab.load_experiment(path) if is_experiment else ab.load_result(path)
    except ab.ResultError:
        return False
    repr(saved)
    saved._repr_html_()
    saved.rows("points" if is_experiment else "stages")
    for name in ("text", "html", "markdown", "csv", "line") if is_experiment else FORMATS:
        write_report(saved, name, scratch / "report")
    rules = ["p99 <= +10%", "throughput >= -5%", "latency.mean <= +5ms"]
    sides = [(sound, saved), (saved, sound)]
    if not is_experiment:
        sides.append(([saved], [sound, saved]))
    for base, new in sides:
        with suppress(ab.ResultError):  # as when the two have no combination in common
            comparison = ab.compare(base, new, rules)
            json.dumps(comparison.to_dict(), allow_nan=False)
            for name in ("text", "html", "markdown", "junit"):
                ab.render(comparison, name)
    return True
