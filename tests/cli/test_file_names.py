"""Folders and files whose names are not UTF-8, as those from a Latin-1 archive are."""

import json
import os
import sys

import pytest

import asyncbench as ab
from asyncbench.sagemaker.job.bundle import JobBundle

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="others allow no such name")

NAME = "caf\udce9"
SHOWN = r"caf\udce9"
SPEC = """
[target]
url = "URL"
[request]
lines = "bodies/*"
[models]
file = "models.txt"
[[stage]]
replay = "trace.csv"
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / NAME / "bodies").mkdir(parents=True)
    files = {
        f"bodies/{NAME}.jsonl": "{\n}\n",  # which earns a warning that names the file
        "models.txt": "a\n",
        "trace.csv": "time\n0\n0.01\n",
        f"{NAME}.json": "[1]",
    }
    for name, text in files.items():
        (tmp_path / NAME / name).write_text(text, encoding="utf-8")
    return tmp_path / NAME


def test_the_commands_work_in_such_a_folder_and_on_such_files(folder, command, server):
    (folder / f"{NAME}.toml").write_text(SPEC.replace("URL", server.url), encoding="utf-8")
    os.chdir(folder)
    done = command("run", f"{NAME}.toml", "--out", f"{NAME}.out", "--csv", NAME, "--json")
    assert done.returncode in (0, 3) and len(server.log) == 2, done.stderr
    assert json.loads(done.stdout)["spec"]["stage"][0]["replay"].endswith(f"{SHOWN}/trace.csv")
    assert (folder / f"{NAME}_stats.csv").is_file()
    assert command("report", f"{NAME}.out", "--format=html", "--output", NAME).returncode == 0
    compared = command("compare", f"{NAME}.out", f"{NAME}.out", "--json", "--output", f"{NAME}.xml")
    assert json.loads(compared.stdout)["base"] == f"{SHOWN}.out"


def test_a_program_sweeps_such_files_and_resumes(folder):
    sent, out = [], folder / NAME
    spec = ab.Spec(stage={"users": 1, "requests": 1}, request={"file": folder / f"{NAME}.json"})
    vary = {"request.file": [folder / f"{NAME}.json", folder / "models.txt"]}
    for resume in (False, True):
        made = ab.sweep(
            spec, vary, send=lambda each: sent.append(each.body), out=out, resume=resume
        )
    assert sent == [b"[1]", b"a\n"]
    assert ab.load_experiment(out) == made
    assert [each.total.ok for each in made.results({"request.file": folder / "models.txt"})] == [1]


def test_other_text_must_still_be_unicode():
    for request in ({"name": NAME}, {"json": {"file": NAME}}, {"file": "\ud800"}):
        with pytest.raises(ab.SpecError, match="not valid Unicode"):
            ab.Spec(stage={"users": 1, "requests": 1}, request=request)


def test_a_job_takes_such_a_folder_and_says_which_file_to_rename(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert JobBundle.of(["run", "--payload", "models.txt"]).zipped()
    with pytest.raises(ab.SpecError, match="rename it"):
        JobBundle.of(["run", "--payload", f"{NAME}.json"]).zipped()
