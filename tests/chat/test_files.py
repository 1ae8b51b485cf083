"""Prompts from ShareGPT files, and lengths and prefixes from traces."""

import json
from itertools import takewhile
from statistics import mean

import pytest

from tests.support.figures import codes
from tests.support.language import run_chat, tokens_in

TALKS = [
    [("system", "Be brief."), ("human", "Zoë asks"), ("gpt", "x" * 40), ("human", "Why?")],
    [("gpt", "Hello"), ("human", "Second"), ("gpt", "y" * 8)],
]
SHAREGPT = [{"conversations": [{"from": who, "value": text} for who, text in t]} for t in TALKS]
OPENAI = [{"messages": [{"role": who, "content": text} for who, text in t]} for t in TALKS]
ONE_USER = {"users": 1, "requests": 2}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data.encode() if isinstance(data, str) else data)
        return str(tmp_path / "file")

    return save


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(SHAREGPT),
        json.dumps(SHAREGPT, indent=2, ensure_ascii=False)
        .replace("\n", "\r\n")
        .encode("utf-8-sig"),
        lines(SHAREGPT),
        lines(OPENAI),
    ],
)
def test_a_dataset_is_sent_as_it_is_with_the_lengths_of_its_answers(saved, data):
    _, log = run_chat({"dataset": saved(data)}, ONE_USER)
    sent = sorted((asked.texts, asked.output_tokens) for asked in log)
    assert sent == [(["Second"], 2), (["Zoë asks"], 10)]


def test_a_dataset_gives_as_many_turns_as_it_has(saved):
    chat = {"dataset": saved(lines(SHAREGPT)), "turns": 5, "output_tokens": 1}
    _, log = run_chat(chat, ONE_USER)
    assert sorted(asked.texts[::2] for asked in log) == [
        ["Second"],
        ["Zoë asks"],
        ["Zoë asks", "Why?"],
    ]


def test_with_input_tokens_the_datasets_text_is_cut_to_length(saved):
    text = " ".join(f"w{'o' * (number % 7)}{number % 10}" for number in range(999))
    rows = [{"conversations": [{"from": "human", "value": text}]}]
    _, log = run_chat({"dataset": saved(lines(rows)), "input_tokens": 300, "output_tokens": 1})
    assert mean(asked.input_tokens for asked in log) == pytest.approx(300, rel=0.03)
    assert set(log[0].texts[0].split()[4:]) <= set(text.split())


def test_conversations_with_nothing_to_send_are_counted(planned):
    made = planned(lines([*SHAREGPT, {"conversations": []}]), request={"chat": {"dataset": "data"}})
    (warning,) = made.metadata.warnings
    assert warning.message.startswith("1 of the 3 conversations")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"prompt": "Hi"}], "is not a ShareGPT file"),
        ([*SHAREGPT, {"conversations": "Hi"}], "no list of messages in conversation 3"),
        ([{"conversations": [{"from": "hunan", "value": "Hi"}]}], 'from "hunan" in conversation 1'),
        ([{"conversations": [{"from": "human", "value": 3}]}], "is not text"),
        ([{"conversations": [{"from": "gpt", "value": "Hi"}]}], "no message from a human"),
    ],
)
def test_a_damaged_dataset_is_refused(refused, rows, cause):
    assert cause in refused(lines(rows), request={"chat": {"dataset": "data"}})


@pytest.mark.parametrize(
    "headings",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens",
        "time,input_tokens,output_tokens",
        "Timestamp,Request tokens,Response tokens",
    ],
)
def test_a_traces_counts_set_the_lengths(saved, headings):
    trace = saved(f'{headings}\n0,400,3\n1,"2,500",7\n2,900,1\n')
    _, log = run_chat({}, {"replay": trace, "time_unit": "s"}, workers=2)
    assert [asked.output_tokens for asked in log] == [3, 7, 1]
    assert [asked.input_tokens for asked in log] == pytest.approx([400, 2500, 900], rel=0.1)


def shared_tokens(first, second):
    pairs = zip(first.split(), second.split(), strict=False)
    return tokens_in(" ".join(word for word, _ in takewhile(lambda two: two[0] == two[1], pairs)))


def test_hash_ids_set_the_shared_prefixes_over_all_workers(saved):
    blocks = [[0, 1, 2], [0, 1, 3], [0, 4, 5], [6, 1, 2]]
    rows = [
        {"timestamp": at * 1000, "input_length": 1500, "output_length": 1, "hash_ids": ids}
        for at, ids in enumerate(blocks)
    ]
    _, log = run_chat({}, {"replay": saved(lines(rows))}, workers=2)
    shared = [shared_tokens(log[0].texts[0], each.texts[0]) for each in log[1:]]
    assert shared == pytest.approx([1024, 512, 0], rel=0.1, abs=6)


@pytest.mark.parametrize(
    ("columns", "tokens", "warned"), [({}, 3, ["trace_wins"]), ({"output_tokens": False}, 2, [])]
)
def test_a_length_in_both_the_spec_and_the_trace(saved, columns, tokens, warned):
    stage = {"replay": saved("time,output_tokens\n0,3\n1,3\n"), "columns": columns or None}
    trial, log = run_chat({"output_tokens": 2}, stage)
    assert [asked.output_tokens for asked in log] == [tokens] * 2
    assert codes(trial.result.verdict.warnings) == warned


@pytest.mark.parametrize("cell", ["many", "-3", "1.5", "99999999"])
def test_a_count_that_is_none_is_refused_by_its_line(refused, cell):
    trace = f"time,input_tokens\n0,5\n1,{cell}\n"
    message = refused(trace, request={"chat": {}}, stage=[{"replay": "data"}])
    assert "line 3" in message
    assert "whole number of tokens" in message


def lengths_in(made):
    return [body.lengths for body in made.requests[0].bodies]


@pytest.mark.parametrize("cell", ["4000", "4000.0", '"4,000"', "4.000", "4 000", "4.00E+03"])
def test_a_count_is_read_as_spreadsheets_write_it(planned, cell):
    trace = f"time,input_tokens\n0,374\n1,{cell}\n"
    made = planned(trace, request={"chat": {}}, stage=[{"replay": "data"}])
    assert [each.input_tokens for each in lengths_in(made)] == [374, 4000]


def test_counts_that_may_have_three_decimals_are_not_taken_for_thousands(refused):
    trace = "time,input_tokens\n0,374.000\n1,4000.000\n"
    assert "is ambiguous" in refused(trace, request={"chat": {}}, stage=[{"replay": "data"}])


@pytest.mark.parametrize("ids", [[0, 7], [0.0, 7.0], ["0", "7"], "[0, 7]", "0 7"])
def test_hash_ids_are_read_in_any_spelling(planned, ids):
    rows = [{"time": at, "input_tokens": 600, "hash_ids": ids} for at in range(2)]
    made = planned(lines(rows), request={"chat": {}}, stage=[{"replay": "data", "time_unit": "s"}])
    assert lengths_in(made)[0].hash_ids == (0, 7)


def test_damage_in_a_json_array_is_named_by_its_own_line(refused):
    text = json.dumps(SHAREGPT, indent=1).replace('"Why?"', "Why?")
    line = text[: text.index("Why?")].count("\n") + 1
    assert f"is not JSON at line {line} " in refused(text, request={"chat": {"dataset": "data"}})
