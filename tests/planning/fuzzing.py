"""Damages the files that users bring, and checks that each is either read or clearly refused.

For a long run: python -m tests.planning.fuzzing trace|models|arguments|lines SECONDS
"""

import itertools
import random
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from asyncbench import Spec, SpecError
from asyncbench.core import limits
from asyncbench.core.call import Call
from asyncbench.core.plan import Share
from asyncbench.planning.planner import Planner
from asyncbench.reports.render.terminal import draw
from asyncbench.reports.views.plan import document
from asyncbench.results.model import RunInfo
from asyncbench.results.saved.journal import head_line
from asyncbench.schedule.draws import Draws
from asyncbench.wire.address import Address
from asyncbench.wire.encoder import Encoder
from asyncbench.wire.sigv4 import Credentials

TABLES = {
    "trace": {"stage": {"replay": "data"}},
    "models": {"models": {"file": "data"}},
    "arguments": {"request": {"invoke_args": "data"}},
    "lines": {"request": {"lines": "data"}},
}
SAMPLES = {
    "trace": [
        "time,model\n0,a\n1.5,b\n3,a\n",
        "timestamp\n1700000000000\n1700000000250\n",
        "time;model\n0,5;a\n1,25;b\nTotal;2\n",
        "time,model\n2025-03-14T09:30:00.120Z,a\n2025-03-14T09:30:01+01:00,b\n",
        "time\n9999-12-31 23:59:58\n9999-12-31 23:59:59\n",
        "time\n0001-01-01T00:00:00+01:00\n0001-01-01T00:00:01+01:00\n",
        'Traffic\n\n"time","model"\n"14/03/2025 9:30:00 AM","a"\n"14/03/2025 9:30:02 PM","b"\n',
        "date,time,model\n14 Mar 2025,9:30:00,a\n14 Mar 2025,9:30:02.5,b\n",
        "time\n9:30:00\n9:31:00\n",
        "time\n14/Mar/2025:09:30:00 +0100\n14/Mar/2025:09:30:01 +0100\n",
        '{"time": 1, "model": "a"}\n{"time": 2.5, "model": 7}\n{"time": 3}\n',
        '[\n{"time": "2025-03-14T09:30:00Z", "model": null},\n{"time": "2025-03-14T09:30:01Z"}\n]',
        '{"date": "2025-03-14", "time": "9:30:00"}\n{"date": "2025-03-14", "time": "9:30:01"}',
    ],
    "models": [
        "a.tar.gz\nb.tar.gz\n# c\n",
        "name,weight\na,1\nb,2.5\nTotal,3.5\n",
        "sep=;\nOur models\n\nid;name;share\n1;a;33,3%\n2;b;66,7%\n",
        'a,600\nb,400\nsum,"1,000"',
        '{"name": "a", "weight": 1}\n{"name": "b", "weight": 2}\n',
        '["a", "b"]',
    ],
    "arguments": [
        'Body,ContentType,TargetModel\n"1,2",text/csv,a\n"two\r\nlines",text/plain,b\n',
        "BodyBase64;CustomAttributes;InferenceId\nAAE=;hush;1\n",
        '{"Body": "x", "TargetModel": "a", "Accept": "text/csv"}\n{"BodyBase64": "AAE="}\n',
        '[{"Body": {"inputs": [1, 2]}, "CustomAttributes": "hush", "SessionId": "s"}]',
    ],
    "lines": ['{"a": 1}\n{"a": [2, "é"]}\n', "1,2\r\n\r\n3,4", "[\n1,\n2\n]"],
}
NUMBERS = "0 -1 -0 99 60 24 31 9999 0000 1e308 -1e308 1e-320 1e999 nan 1_0 1,234 5% \u0663 \u00b2"
WORDS = "Total sum #N/A time model name weight Body date null true"
TIMES = "23:59:99 12:00AM +23:59 -99:99 Z Feb 2025-W01-1 9999-12-31 1/2/03"
JSON = r'[] {} "" [1] {"a":1} "\ud800" "\u0000" "a\r\nb:c"'
LONG = ["9" * 20, "9" * 400, "9" * 5000, "x" * 2000, "[" * 2000, '{"a":' * 1010 + "1" + "}" * 1010]
DEEP = ["[" * depth + "]" * depth for depth in (200, 300, 1020)]
VALUES = " ".join([NUMBERS, WORDS, TIMES, JSON]).split() + LONG + DEEP
MARKS = list("\n\r,;\t|\"'#{}[]:.-+/\\ \0\x1a\x1b\x85\xa0\u2028\ufeff\U0001f600")
MARKS += ["\r\n", "```", "//", "sep=,\n"]
ENCODINGS = [*["utf-8"] * 12, "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
_TOKEN = re.compile(r'"[^"\n]*"|\w+|.', re.DOTALL)


def damaged(kind, chance):
    text = chance.choice(SAMPLES[kind])
    for _ in range(chance.choice([1, 1, 1, 2, 2, 3, 6])):
        tokens = _TOKEN.findall(text) if chance.random() < 0.6 else re.findall(r"\w+|\W", text)
        words = [at for at, token in enumerate(tokens) if token[0] == '"' or token.isalnum()]
        at, end = sorted(chance.randrange(len(tokens) + 1) for _ in range(2))
        match chance.randrange(8):
            case 0 | 1 | 2 | 3 if words:
                tokens[chance.choice(words)] = chance.choice(VALUES)
            case 4:
                del tokens[at : chance.choice([at + 1, end, None])]
            case 5:
                tokens[at:at] = chance.choice([tokens[at:end], chance.choice(SAMPLES[kind])])
            case _:
                tokens.insert(at, chance.choice(MARKS))
        text = "".join(tokens)
    data = bytearray(text.encode(chance.choice(ENCODINGS), errors="replace"))
    if data and chance.random() < 0.05:
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data)


def check(kind, data, folder):
    """Returns whether the file was read. A plan must also show, save and send."""
    (folder / "data").write_bytes(data)
    base = {"target": {"endpoint": "e"}, "stage": {"rate": 1, "duration": 1}}
    with warnings.catch_warnings(action="error"):
        try:
            plan = Planner().plan(Spec.from_dict(base | TABLES[kind], base_dir=folder)).plan
        except SpecError as error:
            assert b"data" in str(error).encode()
            assert len(str(error)) < 10_000
            return False
        draw(document(plan))
        head_line(plan.metadata, RunInfo(0))
        for trace in plan.traces.values():
            assert trace.offsets_ns[0] == 0 and trace.offsets_ns[-1] <= limits.DURATION_NS
            assert (np.diff(trace.offsets_ns) >= 0).all()
        _check_requests(plan)
    return True


def _check_requests(plan):
    keys = Credentials("testing", "testing", None)
    encoder = Encoder(plan, Address.parse("http://127.0.0.1:9"), None, "us-east-1", keys)
    named = plan.traced_models
    for pick in Draws(plan, Share()).take(4 if named is None else len(named), named).tolist():
        call = Call()
        call.pick = pick
        head, _, body = b"".join(encoder.encode(call, 0, 0)[:2]).partition(b"\r\n\r\n")
        assert body == plan.resolve(pick)[1].data
        assert all(re.fullmatch(rb"[\w-]+: [^\r\n\0]*", line) for line in head.split(b"\r\n")[1:])


def fuzz(kind, seconds):
    deadline, read, found = time.process_time() + seconds, 0, set()
    with tempfile.TemporaryDirectory() as folder:
        for count in itertools.count(1):
            data = damaged(kind, random.Random())
            try:
                read += check(kind, data, Path(folder))
            except Exception as error:
                if (what := repr(error)[:50]) not in found:
                    found.add(what)
                    print(f"{what}: {data[:300]!r}", flush=True)
            if time.process_time() > deadline:
                print(f"{kind}: {count:,} files, {read:,} read, {len(found)} kinds of fault")
                return


if __name__ == "__main__":
    fuzz(sys.argv[1], float(sys.argv[2]))
