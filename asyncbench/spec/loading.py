"""Reads a spec file, and the templates that `init` writes."""

import re
import tomllib
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

from asyncbench.core import limits
from asyncbench.spec.paths import file_refusal, read_text, unfenced
from asyncbench.spec.problems import printable, refusal, show, suggest

# tomllib needs memory in the square of a dotted key's depth, so this is looked for first.
_ENDLESS_KEY = re.compile(r"""^[ \t\[]*+(?:[\w"' \t-]++\.){1000}""", re.MULTILINE)
# A pattern for tomllib's message, one for the line that it stopped at, and the fix. The line is
# never quoted, since it may hold a secret.
_FIXES = (
    ("", "[\u2018-\u201f\u00ab\u00bb]", 'replace the smart quotes with plain " ones'),
    ("", "[\u00a0\u200b\u202f\u3000]", "retype the line: it holds an invisible or wide space"),
    ("Unescaped|hex value", r"\\", "write a Windows path with / or in 'single quotes'"),
    ("twice|overwrite", r"^\s*\[(stage|request)\]", "write each as [[stage]] or [[request]]"),
    ("twice|overwrite", "", "give each key and table only once"),
    ("", r"=\s*(True|False|TRUE|FALSE)\b", "write true and false in lower case"),
    ("", r"=\s*[0-9]+,[0-9]", "write numbers like 1000 or 0.5, with no comma"),
    ("", r"""^[^=]*:|=\s*\{\s*"[^"]*"\s*:""", "write key = value; TOML does not use a colon"),
    ("", r"=[\s\[]*[\w./$]", 'put text and durations in quotes, as in duration = "30s"'),
)
TEMPLATES = {
    "multi-model": "a ramp of users on a multi-model endpoint, after loading every model",
    "slo-gate": "a fixed rate that passes or fails on latency and errors, for CI",
    "llm-stream": "streamed chat completions, with time to first token and per token",
    "http": "a weighted mix of requests to a plain HTTP server",
    "replay": "recorded traffic, sent again with its own timing and models",
    "embed": "the engine around a client of your own, from Python",
}


def read_spec_data(path: str | PathLike[str]) -> dict[str, Any]:
    """The file's TOML, unchecked, with the file's stem as the default name."""
    file = Path(path)
    text = unfenced(read_text("", file, limits.SPEC_BYTES))
    try:
        if _ENDLESS_KEY.search(text):
            raise RecursionError
        return {"name": printable(file.stem).strip() or "run"} | tomllib.loads(text)
    except RecursionError:
        cause = f"is nested more than {limits.SPEC_NESTING} deep"
        raise file_refusal("", file, cause, "put a deep body in a file of its own") from None
    except ValueError as error:
        cause = f"is not valid TOML: {printable(str(error)[:300])}"
        raise file_refusal("", file, cause, _syntax_fix(text, str(error))) from None


def _syntax_fix(text: str, complaint: str) -> str:
    place = re.search(r"at line (\d+)", complaint)
    lines = text.split("\n")
    line = lines[int(place[1]) - 1 if place else -1][:1000]
    for said, written, fix in _FIXES:
        if re.search(said, complaint) and re.search(written, line):
            return fix
    return "look there for a missing quote, bracket or comma"


def template_files(name: str) -> dict[str, bytes]:
    """The content of each file of a template, by file name."""
    if name not in TEMPLATES:
        raise refusal("The template", f"{show(name)} does not exist", suggest(name, TEMPLATES))
    folder = resources.files("asyncbench") / "templates" / name
    files = sorted((each for each in folder.iterdir() if each.is_file()), key=lambda f: f.name)
    return {file.name: file.read_bytes() for file in files}
