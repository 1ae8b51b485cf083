"""Input past a limit is refused before it is held, and large input is held once."""

import os
import pickle
import sys
import threading
import tracemalloc
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from asyncbench import SpecError
from asyncbench.core import limits
from asyncbench.planning import bodies, models, spool
from asyncbench.spec import paths

ROWS = 20_000
REPLAY = {"stage": [{"replay": "data"}]}
ARGUMENTS = {"request": {"invoke_args": "data"}}
LINES = {"request": {"lines": "data"}}
PADDING = "x" * 100
# The tables of a spec, the start of its file, a row, and the end of the file.
FILES = {
    "trace": (REPLAY, "time,note\n", "{i}," + PADDING + "\n", ""),
    "trace with CR": (REPLAY, "time,note\r", "{i}," + PADDING + "\r", ""),
    "trace from a spreadsheet": (
        REPLAY,
        '\ufeffsep=;\r\nOur "traffic\r\n\r\n"time";"note"\r\n',
        '"{i}";"two\r\nlines' + PADDING + '"\r\n;\r\n# note\r\n"time";"note"\r\n',
        "",
    ),
    "trace as JSON Lines": (
        REPLAY,
        "",
        '{{"time": {i}, "a": "\\"{{\\\\", "b": {{}}}}' + " " * 80 + "\n",
        "",
    ),
    "trace as one array": (
        REPLAY,
        "[\n",
        '{{"time": {i},\n"a": [\n{{"b": "' + PADDING + '"}}]}},\n',
        "]",
    ),
    "models": ({"models": {"file": "data"}}, "", "m{i}" + PADDING + "\n\n", ""),
    "models as one array": ({"models": {"file": "data"}}, "[", '"m{i}' + PADDING + '",', "]"),
    "arguments": (ARGUMENTS, "Body\n", '"#{i}\n' + PADDING + '"\n', ""),
    "lines": (LINES, "", "{i}" + PADDING + "\n \n", ""),
}


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "TRACE_ROWS", ROWS)
    for module in (models, bodies):
        small = replace(module._FORMAT, most_rows=ROWS, spare_rows=0)
        monkeypatch.setattr(module, "_FORMAT", small)
    monkeypatch.setattr(limits, "BODIES", ROWS)
    monkeypatch.setattr(paths, "_PIECE_BYTES", 16_001)


@contextmanager
def holding_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def text_of(kind, rows):
    _, start, row, end = FILES[kind]
    return start + "".join(row.format(i=i) for i in range(rows)).rstrip(",\n") + end


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", FILES)
def test_one_row_too_many_is_refused_before_the_file_is_held(tmp_path, refused, kind, encoding):
    (tmp_path / "data").write_bytes(text_of(kind, ROWS + 1).encode(encoding))
    refused(stage=[])  # the first check of a spec imports modules
    with holding_at_most(1_000_000):
        assert "limit of 20,000" in refused(**FILES[kind][0])


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kind", FILES)
def test_a_file_at_the_limit_is_read_whole(planned, kind):
    made = planned(text_of(kind, ROWS), **FILES[kind][0])
    rows = made.traces[0].offsets_ns if made.traces else made.metadata.models or made.body_sizes
    assert len(rows) == ROWS


@pytest.mark.parametrize("row", ["{i},m{i}\n", '{{"time": {i}, "model": "m{i}"}}\n'])
def test_a_trace_is_read_no_further_than_its_model_too_many(refused, monkeypatch, row):
    monkeypatch.setattr(limits, "MODELS", 1000)
    text = "".join(row.format(i=i) for i in range(ROWS + 1)) + '"{not read'
    header = "" if "time" in row else "time,model\n"
    assert "more models than the limit of 1,000" in refused(header + text, **REPLAY)


def test_a_name_of_many_megabytes_is_refused_before_it_is_held(tmp_path, refused):
    (tmp_path / "data").write_bytes(b"a\n" + b"b" * 20_000_000)
    with holding_at_most(15_000_000):
        assert "limit of 1,024 characters" in refused(models={"file": "data"})


def test_a_key_that_first_comes_late_in_json_lines_is_read(planned):
    text = '{"timestamp": 0}\n' * ROWS + '{"timestamp": 1, "model": "a"}\n{"Timestamp": 2}'
    [trace] = planned(text, **REPLAY).traces.values()
    assert trace.models[-3:].tolist() == [-1, 0, -1]
    assert trace.offsets_ns[-3:].tolist() == [0, 10**9, 2 * 10**9]


def naming(path):
    return [
        *({"request": {key: path}} for key in ("file", "lines", "invoke_args")),
        {"models": {"file": path}},
        {"stage": [{"replay": path}]},
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/zero")
@pytest.mark.parametrize("tables", naming("/dev/zero"))
def test_an_endless_device_is_refused(refused, tables):
    with holding_at_most(3 * limits.DEVICE_BYTES):
        limit = "1,024 characters" if "models" in tables else "16,777,216 bytes for a device"
        assert f"limit of {limit}" in refused(**tables)


@pytest.mark.parametrize("tables", naming("data"))
def test_a_file_that_is_too_large_is_not_opened(tmp_path, refused, tables):
    (tmp_path / "data").touch()
    os.truncate(tmp_path / "data", limits.DATA_FILE_BYTES + 1)
    with holding_at_most(10_000_000):
        assert "limit of 2,147,483,648 bytes" in refused(**tables)
    (tmp_path / "data").unlink()


@contextmanager
def endless_pipe(text):
    reading, writing = os.pipe()

    def write():
        with suppress(BrokenPipeError), open(writing, "wb", buffering=0) as pipe:  # noqa: PTH123
            while True:
                pipe.write(text * 10_000)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
        writer.join()


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_an_endless_pipe_is_refused_without_being_held(refused, monkeypatch):
    monkeypatch.setattr(paths, "_SPOOLED_BYTES", 1_000_000)
    with endless_pipe(b"y\n") as path, holding_at_most(10_000_000):
        assert "limit of 1,000,000" in refused(request={"lines": path})
    refusal = pytest.raises(SpecError, match="limit of 30,000,000 bytes")
    with endless_pipe(b"\0") as path, holding_at_most(10_000_000), refusal:
        paths.read_bytes("request.file", path, 30_000_000)


@pytest.mark.parametrize(("tables", "header"), [(LINES, ""), (ARGUMENTS, "Body\n")])
def test_many_bodies_are_held_once_in_a_worker_and_not_at_all_by_the_planner(
    planned, monkeypatch, tables, header
):
    monkeypatch.setattr(spool, "MOST_IN_MEMORY", 1000)
    lines = [f"{i:099}" for i in range(ROWS)]
    text = header + "\n".join(lines)
    planned(header + "a", **tables)
    tracemalloc.start()
    try:
        made = planned(text, **tables)
        held_by_planner, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_by_planner < 0.2 * len(text)
    sent = pickle.dumps(made, pickle.HIGHEST_PROTOCOL)
    with holding_at_most(1.2 * len(text)):
        received = pickle.loads(sent)
    for plan in (made, received):
        assert [body.data.decode() for body in plan.requests[0].bodies] == lines
        assert plan.resolve(7)[1].data.decode() == lines[7]


def test_lines_of_several_files_keep_their_own_content_types(planned, tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n3,4")
    (tmp_path / "b.txt").write_text("five", encoding="utf-16")
    made = planned(request=[{"body": "first"}, {"lines": "[ab].*"}])
    sent = [made.resolve(pick)[1] for pick in range(4)]
    assert [body.data for body in sent] == [b"first", b"1,2", b"3,4", b"five"]
    assert [body.headers for body in sent] == [(), (), (), (("Content-Type", "text/plain"),)]
    assert made.body_sizes.tolist() == [5, 3, 3, 4]
    assert made.body_requests.tolist() == [0, 1, 1, 1]
