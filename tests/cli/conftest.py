import sys
from subprocess import CompletedProcess

import pytest

from asyncbench.cli.app import run_app
from tests.support.server import Server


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
