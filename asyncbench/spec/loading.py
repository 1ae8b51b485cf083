"""Reads a spec file, and the templates that `init` writes."""

import re
import tomllib
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

from asyncbench.core import limits
from asyncbench.core.errors import Problem, SpecError
from asyncbench.spec.paths import file_refusal, read_text, unfenced
from asyncbench.spec.problems import printable, refusal, show, suggest
from asyncbench.spec.sections import SpecRoot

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
_IMPORTS_LOCUST = re.compile(r"^(?:from|import) locust\b", re.MULTILINE)
# Locust reads `key = value`, `key: value`, `key value` and a bare `key`, with or without "--".
_SETTING = re.compile(r"(?:--)?(\w[\w-]*+)(?:\s*+[=:]|\s|$)(.*)")
_SPEC_TABLES = "|".join(name for name in SpecRoot.model_fields if name != "name")
_SPEC_TABLE = re.compile(rf"""^[ \t\["']*+(?:{_SPEC_TABLES})[ \t"']*+[].=]""", re.MULTILINE)
_COMMON_IN_LOCUST = {"locustfile", "host", "users", "spawn-rate", "run-time", "headless", "worker"}
TEMPLATES = {
    "multi-model": "a ramp of users on a multi-model endpoint, after loading every model",
    "slo-gate": "a fixed rate that passes or fails on latency and errors, for CI",
    "chat": "a language model, with prompts of a chosen length and a limit on each request",
    "llm-stream": "streamed prompts of your own, with time to first token and per token",
    "http": "a weighted mix of requests to a plain HTTP server",
    "replay": "recorded traffic, sent again with its own timing and models",
    "embed": "the engine around a client of your own, from Python",
}


class LocustSettingsError(SpecError):
    """The file holds Locust's settings. The command line adds the flag that matches each."""

    def __init__(self, problems: list[Problem], settings: dict[str, str] | None = None) -> None:
        super().__init__(problems)
        self.settings = settings or {}


def read_spec_data(path: str | PathLike[str]) -> dict[str, Any]:
    """The file's TOML, unchecked, with the file's stem as the default name."""
    file = Path(path)
    text = unfenced(read_text("", file, limits.SPEC_BYTES))
    try:
        if _ENDLESS_KEY.search(text):
            raise RecursionError
        data = tomllib.loads(text)
    except RecursionError:
        cause = f"is nested more than {limits.SPEC_NESTING} deep"
        raise file_refusal("", file, cause, "put a deep body in a file of its own") from None
    except ValueError as error:
        _refuse_python(file, text)
        _refuse_locust_settings(file, text, {})
        cause = f"is not valid TOML: {printable(str(error)[:300])}"
        raise file_refusal("", file, cause, _syntax_fix(text, str(error))) from None
    if not data.keys() & (SpecRoot.model_fields.keys() - {"name"}):
        _refuse_locust_settings(file, text, data)
    return {"name": printable(file.stem).strip() or "run"} | data


def _refuse_python(file: Path, text: str) -> None:
    is_locustfile = _IMPORTS_LOCUST.search(text)
    if file.suffix.lower() == ".py" or (is_locustfile and not _SPEC_TABLE.search(text)):
        cause = f"is {'a locustfile' if is_locustfile else 'Python'}, but a spec is TOML"
        fix = (
            "write its tasks as a scenario, `async def scenario(user)`, and name that in a spec "
            'under [hooks] as scenario = "file.py:function"; see docs/locust.md'
        )
        raise file_refusal("", file, cause, fix) from None


def _refuse_locust_settings(file: Path, text: str, data: dict[str, Any]) -> None:
    """Raises for a locust.conf, which may be valid TOML, or a file with [tool.locust]."""
    tool = data.get("tool")
    if isinstance(tool, dict) and isinstance(table := tool.get("locust"), dict):
        settings = {key: str(value) for key, value in table.items()}
    elif file.suffix.lower() == ".toml" or _SPEC_TABLE.search(text):
        return
    else:
        lines = (_SETTING.match(line.strip()) for line in text.split("\n"))
        settings = {
            each[1]: re.split(r"\s[#;]", each[2])[0].strip(" \t\"'") for each in lines if each
        }
        is_named_so = file.name.endswith("locust.conf") and settings.keys() - {"name"}
        if not (is_named_so or settings.keys() & _COMMON_IN_LOCUST):
            return
    fix = "give them as flags of `asyncbench run`, or write a spec; see docs/locust.md"
    problems = file_refusal("", file, "holds Locust's settings, and is not a spec", fix).problems
    raise LocustSettingsError(problems, settings) from None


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
