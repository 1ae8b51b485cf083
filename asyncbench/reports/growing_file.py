"""A file that grows for hours, and that a reader never finds half written."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

_CHEAP_TO_COPY = 256 * 1024


class GrowingFile:
    """A plain append can be seen in part, so a hidden spare grows and then takes the file's place.

    Once the file is large, the one that was replaced becomes the next spare, which saves copying.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._spare = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
        self._retired = self._spare.with_name(f"{self._spare.name}.old")
        self._size = 0
        self._unpublished = b""
        self._spare_lacks: bytes | None = None  # None when there is no sound spare

    def append(self, content: bytes) -> None:
        """After an OSError, the next append brings this content too."""
        self._unpublished += content
        lacking, self._spare_lacks = self._spare_lacks, None
        try:
            if lacking is None and self._size:
                shutil.copyfile(self._path, self._spare)
            with self._spare.open("ab" if self._size else "wb") as spare:
                spare.write((lacking or b"") + self._unpublished)
            is_kept = self._size > _CHEAP_TO_COPY and self._link()
            self._spare.replace(self._path)
            published, self._unpublished = self._unpublished, b""
            self._size += len(published)
            if is_kept:
                self._retired.replace(self._spare)
                self._spare_lacks = published
        except OSError:
            self.drop_spare()
            raise

    def _link(self) -> bool:
        try:
            os.link(self._path, self._retired)
        except OSError:  # not every file system has hard links
            return False
        return True

    def drop_spare(self) -> None:
        self._spare_lacks = None
        for path in (self._spare, self._retired):
            with suppress(OSError):
                path.unlink()
