"""Our own processes: where a worker ran, starting a child, and the limit on open files."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from asyncbench.core.version import Build


@dataclass(frozen=True)
class WorkerInfo:
    """Where a worker ran, and whether it was lost."""

    host: str
    node: str | None = None
    clock_offset_ms: float | None = None
    lost: bool = False
    build: Build | None = None


def spawn_module(module: str, variables: dict[str, str], **options: Any) -> subprocess.Popen[Any]:
    """Runs a module of ours as a child, with pipes for stdin and stdout.

    The module must exit when its stdin closes. multiprocessing would run the user's script again.
    """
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


def take_over_stdio() -> tuple[IO[bytes], IO[bytes]]:
    """In a child, returns the pipes to its parent, and points stdin and stdout at the null device.

    Nothing else, such as Ray's logging or a credential_process, can then use those pipes.
    """
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("r+b") as null:
        os.dup2(null.fileno(), 0)
        os.dup2(null.fileno(), 1)
    return pipes


def raise_open_file_limit(wanted: int) -> int:
    """Raises this process's limit as far towards `wanted` as it may, and returns the limit."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    while wanted > soft:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
        wanted //= 2  # macOS has a lower ceiling than the one that it reports
    return soft


def _import_path() -> list[Path]:
    """This process's import path, less the user's folders, where a `random.py` may lie."""
    home = Path(__file__).resolve().parents[2]
    script = Path(sys.argv[0] if sys.argv else "").resolve()
    users_folders = {Path.cwd().resolve(), script.parent} - {home}
    folders = [Path(entry).resolve() for entry in sys.path]
    if home not in folders:
        folders.insert(0, home)
    return [folder for folder in folders if folder not in users_folders]
