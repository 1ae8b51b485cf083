"""Fixtures that tests of several packages use."""

import sys
from subprocess import CompletedProcess

import pytest

from asyncbench.cli.app import run_app
from asyncbench.core.errors import SpecError
from asyncbench.spec.model import Spec
from tests.support.plans import plan
from tests.support.server import Server

BASE = {"target": {"endpoint": "demo"}, "stage": [{"rate": 10, "duration": 1}], "load": {"seed": 1}}


@pytest.fixture
def planned(tmp_path):
    """Plans a small spec with these tables replaced. `data` is written to the file "data"."""

    def make(data=None, options=None, **tables):
        if data is not None:
            (tmp_path / "data").write_bytes(data.encode() if isinstance(data, str) else data)
        return plan(Spec.from_dict(BASE | tables, base_dir=tmp_path), **options or {})

    return make


@pytest.fixture
def refused(planned):
    def message(*arguments, **tables):
        with pytest.raises(SpecError) as caught:
            planned(*arguments, **tables)
        return str(caught.value)

    return message


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """The command in this process, which spares a second of imports. It works in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["asyncbench", *map(str, arguments)])
        try:
            code = run_app()
        except SystemExit as leaving:
            code = leaving.code
        return CompletedProcess(arguments, code, *capfd.readouterr())

    return run


@pytest.fixture
def server():
    with Server() as running:
        yield running
