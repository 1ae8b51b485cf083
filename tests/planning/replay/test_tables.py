"""Traces that are tables: their units, their columns and their bodies."""

import json

import pytest

from asyncbench.core.units import SECOND
from tests.support.captures import replayed, write
from tests.support.virtual import run_virtually

MOONCAKE = "".join(
    json.dumps({"timestamp": ms, "input_length": 9, "output_length": 2, "hash_ids": [0]}) + "\n"
    for ms in (0, 0, 15_000)
)
BURSTGPT = (
    "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    "5,ChatGPT,4,2,6,API log\n9,GPT-4,4,0,4,API log\n"
)
AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    "2024-05-10 00:00:00{0},3,4\n2024-05-10 00:00:01.5{1},3,4\n"
)
MINUTES = "time\n2025-03-04 09:30\n2025-03-04 09:30\n2025-03-04 09:32\n"


def replay(source="data", **keys):
    return {"stage": [{"replay": source, **keys}]}


def seconds(made):
    return (made.traces[0].offsets_ns / SECOND).tolist()


def warnings(made):
    return " ".join(note.message for note in made.metadata.warnings)


@pytest.mark.parametrize(
    ("text", "keys", "times"),
    [
        (MOONCAKE, {}, [0, 0, 15]),
        (MOONCAKE, {"time_unit": "ms", "speed": 3}, [0, 0, 5]),
        (MOONCAKE, {"time_unit": "s", "speed": 1000}, [0, 0, 15]),
        (MOONCAKE, {"spread": True}, [0, 0.5, 15]),
        (AZURE.format(".0000000", "000000"), {}, [0, 1.5]),
        (AZURE.format("+00:00", "00000+00:00"), {"since": "2024-05-10T00:00:01Z"}, [0]),
        ("t_us\n1000000\n3000000\n", {"time_unit": "us", "columns": {"time": "T_US"}}, [0, 2]),
        ("time\n45730.395833\n45731.395833\n", {"time_unit": "s"}, [0, 1]),
        ("time\n1741082400000\n1741082402000\n", {"until": "2025-03-04T10:00:01Z"}, [0]),
        ("time\n0.25\n0.25\n0.5\n", {"spread": True}, [0, 0.005, 0.25]),
        (MINUTES, {"spread": True}, [0, 30, 120]),
    ],
)
def test_times_are_read_in_their_unit(planned, text, keys, times):
    made = planned(text, **replay(**keys))
    assert (seconds(made), warnings(made)) == (times, "")


@pytest.mark.parametrize(
    ("text", "keys", "told"),
    [
        (MOONCAKE, {"speed": 1000}, 'add time_unit = "ms"'),
        ("arrival,x\n1,2\n", {}, 'columns = { time = "arrival" }'),
        ("at_ms\n1\n", {"columns": {"time": "at_ms"}}, "say which with time_unit"),
        ("atMillis\n1\n", {"columns": {"time": "atMillis"}}, "say which with time_unit"),
        ("time,name\n1,a\n", {"columns": {"model": "tenant"}}, 'no column "tenant", only "time"'),
        ("time\n1\n", {"columns": {"modle": "a"}}, "did you mean model?"),
        ("time\n1\n", {"columns": {"time": False}}, "as a heading"),
        ("time\n2025-03-04T09:30:00Z\n", {"time_unit": "ms"}, "remove time_unit"),
        ("time\n1\n", {"since": "2025-03-04"}, "times are not dates"),
        ("time,BodyBase64\n1,AA==\n2,not base64!\n", {}, "BodyBase64 at line 3"),
    ],
)
def test_a_trace_that_cannot_be_read_one_way_is_refused(refused, text, keys, told):
    assert told in refused(text, **replay(**keys))


@pytest.mark.parametrize(
    ("text", "asks", "answer"),
    [
        ("time,timestamp\n1,5\n", '{ time = "timestamp" }', {"columns": {"time": "timestamp"}}),
        ("time,model,model_id\n1,a,b\n", '{ model = "model_id" }', {"columns": {"model": "model"}}),
        ("time,body\n1,512\n", '{ Body = "body" }', {"columns": {"Body": False}}),
        (BURSTGPT, '"Model" names OpenAI\'s', {"columns": {"model": False}}),
        (MOONCAKE.replace("hash_ids", "ids"), "time_unit", {"time_unit": "ms"}),
    ],
)
def test_a_second_reading_is_asked_about_until_the_spec_says(planned, text, asks, answer):
    assert asks in warnings(planned(text, **replay()))
    assert warnings(planned(**replay(**answer))) == ""


def test_advice_against_a_traces_models_names_the_column(planned, refused):
    told = refused(BURSTGPT, request={"stream": True}, **replay())
    assert "column 'Model'" in told and "columns = { model = false }" in told
    assert planned(**replay(columns={"model": False})).metadata.models == ()


def test_the_tables_of_a_folder_share_one_clock(planned, refused, tmp_path):
    files = {
        "logs/a.csv": "time,model\n2025-03-04T10:00:02Z,b\n",
        "logs/b.csv.gz": "time;model\n2025-03-04T11:00:00+01:00;a\n",
        "logs/c.jsonl": '{"time": 1741082401}\n',
    }
    write(tmp_path, files)
    made = planned(**replay("logs"))
    assert (seconds(made), made.traces[0].models.tolist()) == ([0, 1, 2], [0, -1, 1])
    write(tmp_path, {"logs/d.csv": "time\n3\n"})
    assert "d.csv, which has its times in seconds, but" in refused(**replay("logs"))


BODIES = ["# Summarise", "#1 seller", " two\r\nlines", "", "Total"]


@pytest.mark.parametrize(
    "text",
    [
        "time,Body\n# a note\n" + "".join(f'{at},"{body}"\n' for at, body in enumerate(BODIES)),
        "Body;time\r\n" + "".join(f'"{body}";{at}\r\n' for at, body in enumerate(BODIES)),
        "".join(json.dumps({"time": at, "Body": body}) + "\n" for at, body in enumerate(BODIES)),
    ],
)
def test_each_rows_body_is_kept_byte_for_byte(planned, text):
    made = planned(text, **replay())
    assert (replayed(made), warnings(made)) == (list(enumerate(BODIES)), "")


def test_a_url_gets_a_post_and_a_row_with_no_body_gets_a_warning(planned):
    text = '{"time": 0, "Body": {"a": 1}}\n{"time": 1, "BodyBase64": "aGk="}\n{"time": 2}\n'
    made = planned(text, target={"url": "http://127.0.0.1:9"}, **replay())
    assert (made.requests[0].method, replayed(made)) == (
        "POST",
        [(0, '{"a": 1}'), (1, "hi"), (2, "")],
    )
    assert "at line 3, which has no body" in warnings(made)


ARGUMENTS = "time,Body,ContentType,who\n0,a,text/csv,A\n1,b,text/plain,B\n"
VARIANT = "X-Amzn-SageMaker-Target-Variant"


@pytest.mark.parametrize(
    ("body", "columns", "sent", "is_warned"),
    [
        (None, {}, (b"b", {"Content-Type": "text/plain"}), False),
        (None, {"Body": "who", "ContentType": False}, (b"B", {}), False),
        (None, {"Body": False}, (b"", {}), False),
        ("own", {}, (b"own", {}), True),
        ("own", {"Body": False, "TargetVariant": "who"}, (b"own", {VARIANT: "B"}), False),
    ],
)
def test_arguments_go_beside_the_rows_body_or_if_they_are_named(
    planned, body, columns, sent, is_warned
):
    made = planned(ARGUMENTS, request={"body": body}, **replay(columns=columns))
    last = list(made.requests[0].bodies)[-1]
    assert (last.data, dict(last.headers)) == sent
    assert ('bodies under "Body"' in warnings(made)) == is_warned


def test_a_row_that_replaces_a_header_of_the_spec_gets_a_warning(planned):
    request = {"content_type": "text/mine"}
    assert "{ ContentType = false }" in warnings(planned(ARGUMENTS, request=request, **replay()))
    assert warnings(planned(request=request, **replay(columns={"ContentType": False}))) == ""


def test_a_glob_may_name_any_ending_and_a_table_may_mention_a_capture(planned, tmp_path):
    write(tmp_path, {"access.log": '{"time": 1, "captureData": true}', "access.log.1": "time\n3"})
    assert seconds(planned(**replay("access.log*"))) == [0, 2]


def test_a_seeded_body_takes_the_named_arguments_too(planned):
    made = planned(ARGUMENTS, request={"random": 8}, **replay(columns={"TargetVariant": "who"}))
    assert made.requests[0].body_sizes.tolist() == [8, 8]
    assert made.requests[0].header_values(VARIANT) == {"A", "B"}


@pytest.mark.parametrize("has_scenario", [False, True])
@pytest.mark.parametrize("workers", [1, 3])
def test_every_row_is_sent_once_at_its_time_with_its_own_body_and_model(
    tmp_path, workers, has_scenario
):
    async def scenario(user):
        await user.invoke()

    for name in "ab":
        rows = (f"{row / 100},m{row % 7},{name}{row}\n" for row in reversed(range(100)))
        write(tmp_path, {name: "time,model,Body\n" + "".join(rows)})
    data = {"stage": [{"replay": str(tmp_path / name)} for name in "ab"], "warmup": {"duration": 1}}
    hooks = {"scenario": scenario} if has_scenario else {}
    sent = run_virtually(data, workers=workers, **hooks).sent
    assert all(each.model == f"m{int(each.body[1:]) % 7}" for each in sent)
    assert [(each.at, each.body.decode()) for each in sent[100:]] == [
        ((stage * 100 + row) * SECOND // 100, f"{name}{row}")
        for stage, name in enumerate("ab", 1)
        for row in range(100)
    ]


def test_check_says_how_it_read_the_trace(command, tmp_path):
    write(tmp_path, {"t.jsonl": MOONCAKE, "spec.toml": "stage.replay = 't.jsonl'"})
    said = " ".join(command("check", "spec.toml", "--simulate").stdout.split())
    assert (
        "Trace stage 1: Mooncake, 3 rows in 1 file Time timestamp, in milliseconds; spans 15 s "
        "Rate mean 0.19/s, peak 2 in one second Uses timestamp (time) "
        "Ignores input_length, output_length, hash_ids"
    ) in said
