import csv
import gzip
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from asyncbench import SpecError
from asyncbench.core import limits

MODELS = {"file": "data"}
REPLAY = [{"replay": "data"}]
ARGUMENTS = {"invoke_args": "data"}
BODIES = [
    "# Summarise this",
    "#1 best seller",
    "two\r\nlines",
    "\r",
    "  indented ",
    "Body",
    "a;b",
    "a\tb|c",
    '{"Body": "x"}',
    "```python\nx\n```",
    "x" * 200_000,
    "Total",
]


def sent(made):
    return [body.data.decode() for body in made.requests[0].bodies]


def warned(made):
    return " ".join(note.message for note in made.metadata.warnings)


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("data", "models"),
    [
        ("add\nmean\nsum", "add mean sum"),
        ("share\nweight\ntotal", "share weight total"),
        ("name\nbert\nmodel\ngpt", "bert model gpt"),
        ("bert,3\nmodel,2\ngpt,1", "bert model gpt"),
        ("my model,3\nb.tar.gz,1", "my model b.tar.gz"),
        ("a\n# models\n\nb", "a b"),
        ("name\na,b\nc", "a,b c"),
        ('name\n"a,3"\n"b,1"', "a,3 b,1"),
        ("model\na.tar.gz\nb.tar.gz", "a.tar.gz b.tar.gz"),
        ("# a; b\n# c; d\n# e; f\na,1\nb,2", "a b"),
        pytest.param("\n" * 55 + "# x\n" * 55 + "a,1\nb,2", "a b", id="a long preamble"),
        ('name,weight\na,1\n# 5,"wide\nb,2\n# 7"\nc,3', "a b c"),
        ('name,weight,note\na,1,"one\n# two"\nb,1,"x"', "a b"),
        ("name,weight\na,33%\nb,33%\nc,33%\nTotal,100%", "a b c"),
        ("name,weight\na,1\nb,2\nTotal,=SUM(B2:B3)", "a b"),
        ("# name,weight\na,1\nb,2", "a b"),
        ("sep=;\nOur models\n\nname;weight\na;0,5\nb;1,5\nTotal;2\n# end", "a b"),
        ('a,600\nb,400\nTotal,"1,000"', "a b"),
        ("id,name,weight\n1,a,1\n2,b,2\nTotal,,3", "a b"),
        ("name,weight\na,1\n\ufeffname,weight\nb,2", "a b"),
        ('["name", "#1", "Total"]', "name #1 Total"),
    ],
)
def test_a_model_list_keeps_every_model(planned, data, models):
    made = planned(data, models=MODELS)
    assert (" ".join(made.metadata.models), warned(made)) == (models, "")


@pytest.mark.parametrize(
    ("data", "models", "row"),
    [
        ("model\nbert\ngpt", "bert gpt", '"model" at line 1'),
        ("name\na\nname\nb", "a b", '"name" at line 3'),
        ("a\n#b\nc", "a c", '"#b" at line 2'),
        ("a\nb\nTotal", "a b Total", '"Total" at line 3'),
        ("add,5\nmean,2\nsum,1", "add mean sum", '"sum" at line 3'),
        ("a,1\nb,2\ntotal,3", "a b", '"total" at line 3'),
        ("Models\n\nname\na", "a", '"Models" at line 1'),
        ("Production models\na\nb", "a b", '"Production models" at line 1'),
        ("Export\nadapter\na.tar.gz\nb.tar.gz", "a.tar.gz b.tar.gz", '"adapter" at line 2'),
        ("Models\nname\na", "a", '"Models" at line 1'),
        ("a,1\nb,2\nTotal,5", "a b", '"Total" at line 3'),
        ("artifact,calls\na,3\nb,1", "a b", '"artifact" at line 1'),
        ("Models\na.tar.gz,3\nb.tar.gz,1", "a.tar.gz b.tar.gz", '"Models" at line 1'),
        ("Models;\n;\na;0,5\nb;1,5", "a b", '"Models" at line 1'),
        ('a\n{"name": "b"}', "b", '"a" at line 1'),
    ],
)
def test_a_doubtful_model_is_named_in_a_warning(planned, data, models, row):
    made = planned(data, models=MODELS)
    assert " ".join(made.metadata.models) == models
    assert f"data has {row}" in warned(made)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("bert\nroberta\nmodel\ngpt", '"bert" at line 1'),
        ("bert\nroberta\n\nmodel\ngpt", '"bert" at line 1'),
        ("a,1\nname,weight\nb,1", '"a" at line 1'),
        ("add,1\nmean,2\nsum,3", '"sum" at line 3'),
        ("name\na,3\nb,1", "no weight at line 1"),
        ("bert,\ngpt,3", "no weight at line 1"),
        ("bert,#DIV/0!\ngpt,3", '"#DIV/0!" at line 1'),
        ("a,1\nb,1,,2", "4 cells at line 2"),
        ("bert, roberta, model, gpt", "no rows below the header row at line 1"),
        ("a\nmodèle".encode("cp1252"), "not UTF-8 text at line 2"),
        (gzip.compress(b"a\nb", mtime=0), "not compressed"),
    ],
)
def test_a_model_list_that_reads_two_ways_is_refused(refused, data, words):
    assert words in refused(data, models=MODELS)


def test_a_list_past_the_limit_is_refused(refused):
    assert "more rows than the limit" in refused("a\n" * 2 * limits.MODELS, models=MODELS)


@pytest.mark.parametrize(
    "data",
    [
        "model,time\na,1\nsum,3",
        "model,time\na,2025-01-01T00:00:00\nsum,2025-01-01T00:00:02",
        "model,time\na,1\nsum,3\nTotal,4",
        "model,time\na,1700000000\nsum,1700000002\nTotal,2",
        "2025 traffic\ntime,model\n1,a\n#2,b\ntime,model\n3,sum\nTotal,2",
        "Exported 2025-03-04 10:00\n# time,model\n1,a\n3,sum",
        "date,time,model\n14/03/2025,9:30:00,a\n14/03/2025,9:30:02,sum",
        '// exported\n[\n  {"time": 1, "model": "a"},\n  {"time": 3,\n"model": "sum"}\n]',
        "time,model" + ",other" * 3000 + "\n1,a" + ",0" * 3000 + "\n3,sum",
    ],
    ids=range(9),
)
def test_a_trace_keeps_every_request(planned, data):
    made = planned(data, stage=REPLAY)
    assert made.traces[0].offsets_ns.tolist() == [0, 2 * 10**9]
    assert (made.metadata.models, warned(made)) == (("a", "sum"), "")


def test_a_trace_loses_no_row_in_silence(planned, refused):
    assert '"0" at line 1' in refused("0,a\ntime,model\n1,b", stage=REPLAY)
    assert '"0" at line 1' in refused('0,a\n{"time": 1}', stage=REPLAY)
    assert "another order at line 3" in refused("time,model\n1,a\nmodel,time\nb,2", stage=REPLAY)
    assert "line 2" in refused("time\n9999-12-31 23:59:99", stage=REPLAY)
    assert "line 1" in warned(planned("4 May run\n\ntime,model\n0,a", stage=REPLAY))
    assert '"#b" at line 3' in warned(planned("model,time\na,1\n#b,5", stage=REPLAY))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("columns", [1, 2])
def test_every_row_of_saved_arguments_is_a_body(planned, encoding, delimiter, columns):
    rows = [("Body", "Accept"), *((body, "text/plain") for body in BODIES)]
    text = as_csv((row[:columns] for row in rows), delimiter=delimiter)
    limit = csv.field_size_limit()
    assert sent(planned(text.encode(encoding), request=ARGUMENTS)) == BODIES
    assert csv.field_size_limit() == limit


PIECES = st.sampled_from([*'a1#,;|\t"{}[] \r\n\ufeff', "```", "Body", "Total", "name", "time"])
TEXTS = st.lists(PIECES, max_size=12).map("".join)
SHARED_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)


@SHARED_FOLDER
@given(st.lists(TEXTS, min_size=1, max_size=4))
def test_quoted_bodies_arrive_as_they_were_written(planned, bodies):
    text = as_csv(([body] for body in ["Body", *bodies]), quoting=csv.QUOTE_ALL)
    assert sent(planned(text, request=ARGUMENTS)) == bodies


@SHARED_FOLDER
@given(
    st.sampled_from(["", "Body\n", "name,weight\n", "model;time\n"]),
    TEXTS,
    st.sampled_from([{"models": MODELS}, {"stage": REPLAY}, {"request": ARGUMENTS}]),
)
def test_any_text_is_read_or_refused(planned, header, text, tables):
    try:
        planned(header + text, **tables)
    except SpecError as error:
        assert "/data" in str(error).replace("\\", "/")


def test_what_stands_round_saved_arguments_is_not_sent(planned, refused):
    text = "# exported\nSaved calls\n\nBody, Accept\n a, b/c\n\n,\n  \nBody, Accept\nd, b/c\n"
    made = planned(text, request=ARGUMENTS)
    assert (sent(made), warned(made)) == ([" a", "d"], "")
    assert "a row at line 3" in warned(planned("Body\na\nBody", request=ARGUMENTS))
    message = warned(planned("hush\nBody\nb", request=ARGUMENTS))
    assert "a row at line 1" in message
    assert "hush" not in message
    assert "quote at line 2" in refused('Body\n"Hi" she said', request=ARGUMENTS)


@pytest.mark.parametrize(
    "data",
    [
        '[{"a": 1}, {"a": 2}]',
        '[\n  {"a": 1}\n]',
        '[{"a": 1},\n {"a": 2}]',
        '{"a": 1}\n{"a": "é",\n "b": 2}',
        '{\r\n"a": 1\r\n}'.encode("utf-16"),
    ],
)
def test_lines_warns_of_json_that_is_not_one_body_a_line(planned, data):
    [warning] = planned(data, request={"lines": "data"}).metadata.warnings
    assert warning.code == "not_json_lines"
    assert "data " in warning.message


@pytest.mark.parametrize("data", ["[1, 2]\n[3, 4]", "[INFO] a [b]", "[a],b,\n{x}", '{"id": @@}'])
def test_lines_takes_arrays_and_text_as_they_are(planned, data):
    made = planned(data, request={"lines": "data"})
    assert (sent(made), warned(made)) == (data.split("\n"), "")


@pytest.mark.parametrize("line", ["```jsonl", "// exported", "# note"])
def test_lines_warns_of_a_comment_or_a_fence_in_json_lines(planned, tmp_path, line):
    (tmp_path / "a.jsonl").write_text(f'{{"a": 1}}\n{line}\n')
    made = planned(request={"lines": "a.jsonl"})
    assert sent(made) == ['{"a": 1}', line]
    assert "a.jsonl has a comment or a code fence at line 2" in warned(made)
