"""Finds and reads the files that a spec names, as people and their editors save them."""

import codecs
import glob
import os
import re
from pathlib import Path

from asyncbench.core import limits
from asyncbench.core.errors import SpecError
from asyncbench.spec.problems import closest, printable, refusal

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
}


def file_refusal(key: str, path: str | Path, cause: str, fix: str) -> SpecError:
    """`key` is empty for the spec file itself."""
    shown = printable(str(path))
    return refusal(key, f"names {shown}, which {cause}", fix) if key else refusal(shown, cause, fix)


def require_file(key: str, path: str | Path) -> Path:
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


def find_files(key: str, pattern: str) -> list[Path]:
    """The file of that name, or else the files that it matches as a glob, in order of name."""
    if os.path.isdir(pattern):  # noqa: PTH112
        fix = f'name a file, or all of them with a glob such as "{Path(pattern).name}/*"'
        raise file_refusal(key, pattern, "is a folder, not a file", printable(fix))
    # Folders that exist are taken literally, so the spec may live in "tests [old]".
    path = Path(pattern)
    root = next((each for each in (path, *path.parents) if os.path.exists(each)), path)  # noqa: PTH110
    rest = str(path.relative_to(root))
    if glob.escape(rest) == rest:
        return [require_file(key, pattern)]
    found = []
    # Unlike Path.glob, this leaves out hidden files such as .DS_Store.
    for name in glob.iglob(rest, root_dir=root, recursive=True):  # noqa: PTH207
        if (root / name).is_file():
            found.append(root / name)
        if len(found) > limits.BODIES:
            raise file_refusal(key, pattern, f"matches over {limits.BODIES:,} files", "narrow it")
    if not found:
        fix = "check the pattern; it is relative to the spec file"
        raise file_refusal(key, pattern, "matches no file", fix)
    return sorted(found)


def read_bytes(key: str, path: str | Path, most: int = limits.DATA_FILE_BYTES) -> bytes:
    file = require_file(key, path)
    too_large = file_refusal(
        key, path, f"is over the limit of {most:,} bytes", "use a smaller file"
    )
    try:
        if file.stat().st_size > most:
            raise too_large
        if file.is_file():
            return file.read_bytes()
        data = bytearray()  # a pipe or a device tells its size only by being read
        with file.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                data += chunk
                if len(data) > most:
                    raise too_large
        return bytes(data)
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise file_refusal(key, path, cause, "check its permissions") from None


def marked_encoding(data: bytes) -> str | None:
    """The encoding that a byte order mark gives, or that the zero bytes of UTF-16 betray."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:64:2], data[1:64:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if 2 * zeros.count(0) > len(zeros) and not others.count(0):
            return encoding
    return None


def decode(key: str, path: str | Path, data: bytes) -> str:
    """Text with "\\n" line ends. Legacy code pages cannot be told apart, so none is guessed."""
    for magic, what in _NOT_TEXT.items():
        if data.startswith(magic):
            raise file_refusal(key, path, f"is {what}, not text", "save it as text, in UTF-8")
    encoding = marked_encoding(data) or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"is not valid {encoding.removesuffix('-sig').upper()} at line {line:,}"
        fix = 'save it with the encoding UTF-8 (in Excel, as "CSV UTF-8")'
        raise file_refusal(key, path, cause, fix) from None
    # Joined files keep the marks of their parts, and old DOS tools end a file with Ctrl-Z.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def unfenced(text: str) -> str:
    """Less the Markdown fence round a whole file that was pasted from a page. Lines keep count."""
    opening = re.match(r"\s*```\w*", text)
    if not opening:
        return text
    return "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix("```")


def read_text(key: str, path: str | Path, most: int = limits.DATA_FILE_BYTES) -> str:
    return decode(key, path, read_bytes(key, path, most))
