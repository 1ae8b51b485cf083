"""The starting points that `init` writes."""

from importlib import resources

from asyncbench.spec.problems import refusal, show, suggest

TEMPLATES = {
    "multi-model": "a ramp of users on a multi-model endpoint, after loading every model",
    "slo-gate": "a fixed rate that passes or fails on latency and errors, for CI",
    "llm-stream": "streamed chat completions, with time to first token and per token",
    "http": "a weighted mix of requests to a plain HTTP server",
    "replay": "recorded traffic, sent again with its own timing and models",
    "embed": "the engine around a client of your own, from Python",
}


def template_files(name: str) -> dict[str, bytes]:
    """The content of each file of a template, by file name."""
    if name not in TEMPLATES:
        raise refusal("The template", f"{show(name)} does not exist", suggest(name, TEMPLATES))
    folder = resources.files("asyncbench") / "templates" / name
    files = sorted((each for each in folder.iterdir() if each.is_file()), key=lambda f: f.name)
    return {file.name: file.read_bytes() for file in files}
