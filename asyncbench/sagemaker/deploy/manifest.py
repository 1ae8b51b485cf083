"""What a deployment is about to make, written down first so that a killed run can be cleared.

A record is JSON Lines: a heading, then a line for each resource. Its writer holds a lock on it,
which tells a run that is still going from one that died.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Self

from asyncbench.core.errors import StartError

Kind = Literal["endpoint", "object", "endpoint-config", "model"]


class Resource(NamedTuple):
    kind: Kind
    name: str  # an object's is its s3:// address


def records_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(state or Path.home() / ".local" / "state", "asyncbench", "deployments")


@dataclass
class Manifest:
    name: str
    region: str
    profile: str | None = None
    account: str | None = None
    resources: list[Resource] = field(default_factory=list)
    # Those whose creation this process saw AWS confirm, and those that it never got an answer for.
    confirmed: set[Resource] = field(default_factory=set)
    in_doubt: set[Resource] = field(default_factory=set)
    _file: BinaryIO | None = None

    @property
    def path(self) -> Path:
        return records_folder() / f"{self.name}.jsonl"

    @classmethod
    def read(cls, name: str) -> Self | None:
        try:
            first, *rest = (records_folder() / f"{name}.jsonl").read_bytes().splitlines()
            heading = json.loads(first)
            record = cls(name, heading["region"], heading["profile"], heading["account"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        for line in rest:
            # A line that was cut short names something that was never made.
            with contextlib.suppress(ValueError, TypeError):
                record.resources.append(Resource(*json.loads(line)))
        return record

    @classmethod
    def read_all(cls) -> list[Self]:
        found = (cls.read(path.stem) for path in sorted(records_folder().glob("*.jsonl")))
        return [record for record in found if record]

    def write_down(self, resources: Iterable[Resource]) -> None:
        new = list(resources)
        if not new:
            return
        lines: list[object] = [*new]
        try:
            if not self._file:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self.path.open("ab")
                _lock(self._file)
            if not self.resources:
                heading = {"region": self.region, "profile": self.profile, "account": self.account}
                lines.insert(0, heading)
            self._file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            raise StartError(
                f"Cannot write to {self.path.parent} ({error.strerror}), and nothing is created "
                "without a record there. Set XDG_STATE_HOME to a folder that can be written."
            ) from error
        self.resources += new

    def is_in_use(self) -> bool:
        """Whether a run that is still going holds it."""
        try:
            with self.path.open("rb") as file:
                return not _lock(file)
        except OSError:
            return False

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            self._file = None

    def erase(self) -> None:
        self.close()
        with contextlib.suppress(OSError):
            self.path.unlink()


def _lock(file: BinaryIO) -> bool:
    """False if another holds the lock. It lasts until the file is closed or the process ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(2**30)  # Windows locks keep readers out, so lock a byte far past the end.
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            file.seek(0, os.SEEK_END)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass  # Some network file systems have no locks.
    return True
