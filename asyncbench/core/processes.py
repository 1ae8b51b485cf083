"""Starts a module of ours as a child. multiprocessing's spawn would run the user's script again."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def spawn_module(module: str, variables: dict[str, str], **options: Any) -> subprocess.Popen[Any]:
    """With pipes for stdin and stdout. The module must exit when its stdin closes."""
    path = {"PYTHONPATH": os.pathsep.join(map(str, _import_path()))}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | path | variables,
        # Ctrl-C must not reach it: the parent decides how the run ends.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **options,
    )


def _import_path() -> list[Path]:
    """This process's import path, less the user's folders, where a `random.py` may lie."""
    home = Path(__file__).resolve().parents[2]
    script = Path(sys.argv[0] if sys.argv else "").resolve()
    users_folders = {Path.cwd().resolve(), script.parent} - {home}
    folders = [Path(entry).resolve() for entry in sys.path]
    if home not in folders:
        folders.insert(0, home)
    return [folder for folder in folders if folder not in users_folders]
