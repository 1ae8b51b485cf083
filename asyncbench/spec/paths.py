"""Finds and reads the files that a spec names, as people and their editors save them."""

import glob
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from errno import ENOSPC
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from asyncbench.core import limits
from asyncbench.core.errors import SpecError
from asyncbench.core.units import MIB
from asyncbench.spec.problems import closest, printable, refusal

S3 = "s3://"
SizeCheck = Callable[[Iterator[bytes]], None]
_PIECE_BYTES = MIB
_SPOOLED_BYTES = 32 * MIB


def file_refusal(key: str, path: str | Path, cause: str, fix: str) -> SpecError:
    """The error for a file that `key` names. `key` is empty for the spec file itself."""
    shown = printable(str(path))
    return refusal(key, f"names {shown}, which {cause}", fix) if key else refusal(shown, cause, fix)


def require_file(key: str, path: str | Path) -> Path:
    """The path, if there is a file there. Raises SpecError."""
    # The os.path tests answer False where Path's raise, as for a name that is too long.
    if os.path.isdir(path):  # noqa: PTH112
        raise file_refusal(key, path, "is a folder, not a file", "name a file inside it")
    if not os.path.exists(path):  # noqa: PTH110
        fix = "check the path" + ("; it is relative to the spec file" if key else "")
        try:
            meant = closest(Path(path).name, (each.name for each in Path(path).parent.iterdir()))
        except (OSError, ValueError):
            meant = None
        fix = f"did you mean {printable(meant)}?" if meant else fix
        raise file_refusal(key, path, "does not exist", fix)
    return Path(path)


def find_files(key: str, pattern: str, *, folders: bool = False) -> list[Path]:
    """The file of that name, or else the files that it matches as a glob, in order of name.

    With `folders`, a folder that it names or matches stands for all the files below it.
    """
    is_folder = os.path.isdir(pattern)  # noqa: PTH112
    if is_folder and not folders:
        fix = f'name a file, or all of them with a glob such as "{Path(pattern).name}/*"'
        raise file_refusal(key, pattern, "is a folder, not a file", printable(fix))
    # Folders that exist are taken literally, so the spec may live in "tests [old]".
    path = Path(pattern)
    root = next((each for each in (path, *path.parents) if os.path.exists(each)), path)  # noqa: PTH110
    rest = "**" if is_folder else str(path.relative_to(root))
    if glob.escape(rest) == rest:
        return [require_file(key, pattern)]
    found = set()
    for wanted in (rest, f"{rest}/**") if folders and not is_folder else (rest,):
        # Unlike Path.glob, this leaves out hidden files such as .DS_Store.
        for name in glob.iglob(wanted, root_dir=root, recursive=True):  # noqa: PTH207
            if (root / name).is_file():
                found.add(root / name)
            if len(found) > limits.BODIES:
                cause = f"matches over {limits.BODIES:,} files"
                raise file_refusal(key, pattern, cause, "narrow it")
    if not found:
        fix = "check the pattern; it is relative to the spec file"
        raise file_refusal(key, pattern, "holds no file" if is_folder else "matches no file", fix)
    return sorted(found)


def read_bytes(
    key: str, path: str | Path, most: int = limits.DATA_FILE_BYTES, check: SizeCheck | None = None
) -> bytes:
    """The content of a file or a pipe. `check` may refuse it from its pieces, before it is held."""
    file = require_file(key, path)
    cause = f"is over the limit of {most:,} bytes"
    if file.is_char_device() and most > limits.DEVICE_BYTES:  # such as /dev/zero, which never ends
        most = limits.DEVICE_BYTES
        cause = f"is over the limit of {most:,} bytes for a device"
    too_large = file_refusal(key, path, cause, "use a smaller file")
    try:
        if file.stat().st_size > most:
            raise too_large
        if file.is_file() and not check:
            return file.read_bytes()
        with file.open("rb") as source:
            return _read_checked(source, most, too_large, check, is_file=file.is_file())
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        fix = "make room for temporary files" if error.errno == ENOSPC else "check its permissions"
        raise file_refusal(key, path, cause, fix) from None


def read_stream(key: str, name: str, source: IO[bytes], check: SizeCheck) -> bytes:
    """The rest of an open stream, such as a file that is being decompressed. Raises OSError."""
    most = limits.DATA_FILE_BYTES
    cause = f"is over the limit of {most:,} bytes"
    too_large = file_refusal(key, name, cause, "use a smaller file")
    return _read_checked(source, most, too_large, check, is_file=False)


def _read_checked(
    source: IO[bytes], most: int, too_large: SpecError, check: SizeCheck | None, *, is_file: bool
) -> bytes:
    # A pipe tells its size only by being read, so a long one waits on disk until it has.
    with SpooledTemporaryFile(_SPOOLED_BYTES) as copy:
        kept = source if is_file else copy

        def pieces() -> Iterator[bytes]:
            while piece := source.read(_PIECE_BYTES):
                if kept is copy:
                    copy.write(piece)
                if kept.tell() > most:
                    raise too_large
                yield piece

        if check:
            check(pieces())
        deque(pieces(), maxlen=0)  # any that are left
        size = kept.tell()
        kept.seek(0)
        return kept.read(size)


def decode(key: str, path: str | Path, data: bytes) -> str:
    """The text of a file in UTF-8, or in the encoding that its byte order mark gives."""
    try:
        return data.decode(json.detect_encoding(data)).lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"is not {error.encoding.upper()} text at line {line:,}"
        fix = 'save it as plain text in UTF-8 (in Excel, as "CSV UTF-8"), and not compressed'
        raise file_refusal(key, path, cause, fix) from None


def with_plain_line_ends(text: str) -> str:
    """The text with LF line ends, and without the byte order marks that joined files keep."""
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n")


def unfenced(text: str) -> str:
    """The text without a Markdown code fence round all of it. Line numbers stay the same."""
    opening = re.match(r"\s*```\w*", text)
    if not opening:
        return text
    return "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix("```")


def read_text(key: str, path: str | Path, most: int = limits.DATA_FILE_BYTES) -> str:
    return with_plain_line_ends(decode(key, path, read_bytes(key, path, most)))
