"""Runs the real command in a process of its own."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "asyncbench"]


def asyncbench(*arguments, cwd, timeout=90, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        **options,
    )
