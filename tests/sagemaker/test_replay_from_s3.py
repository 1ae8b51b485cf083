"""A trace in S3, against moto."""

import gzip

import pytest

from tests.sagemaker.account import BUCKET, client
from tests.support.captures import HOURS, record, replayed


@pytest.fixture
def in_s3(account, moto_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    others = {
        "demo-2/x.jsonl": record(1, "of another"),
        "demo/A/": "",
        "bad/x.jsonl": record(0) + "{",
    }
    for name, text in (HOURS | others).items():
        data = gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
        client("s3", moto_url).put_object(Bucket=BUCKET, Key=f"capture/{name}", Body=data)
    return lambda path, **keys: {"stage": {"replay": f"s3://{BUCKET}/capture/{path}", **keys}}


def test_a_folder_an_object_a_glob_and_a_bare_prefix(planned, in_s3):
    for path, bodies in {
        "demo": "0 2 4 10 20",
        "demo/B/2025/03/04/09/1.jsonl.gz": "2",
        "demo/*/2025/03/04/09/*": "0 2 4",
        "**/10": "10 20",
        "demo/A/2025/03/04/1": "10 20",
    }.items():
        assert [body for _, body in replayed(planned(**in_s3(path)))] == bodies.split()
    assert replayed(planned(**in_s3("demo/", since="2025-03-04T10:00:05Z"))) == [(0, "20")]


def test_a_failure_names_the_address_and_the_cause(refused, in_s3):
    assert "capture/bad/x.jsonl, which has damaged JSON at line 2" in refused(**in_s3("bad"))
    assert "holds no object" in refused(**in_s3("nothing"))
    assert "holds no object" in refused(**in_s3("demo/*.jsonl"))
    told = refused(stage={"replay": "s3://no-such-bucket/x"})
    assert "NoSuchBucket" in told and "s3:ListBucket" in told
    assert "nobody" in refused(target={"endpoint": "e", "profile": "nobody"}, **in_s3("demo"))
