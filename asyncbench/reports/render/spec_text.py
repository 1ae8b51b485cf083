"""A spec as TOML, so that a run can be repeated from its report."""

import json
from typing import Any

import tomli_w


def as_toml(spec: dict[str, Any]) -> str:
    if requests := spec.get("request"):
        spec = spec | {"request": [_without_null(request) for request in requests]}
    if _holds_null(spec.get("sweep", {})):
        rest = {key: value for key, value in spec.items() if key != "sweep"}
        return f"# [sweep] is left out: it holds a null. See result.json.\n{tomli_w.dumps(rest)}"
    return tomli_w.dumps(spec)


def _without_null(request: dict[str, Any]) -> dict[str, Any]:
    """The request, with any `json` that holds a null, which TOML lacks, as the same `body`."""
    if "json" not in request or not _holds_null(request["json"]):
        return request
    rewritten = {key: value for key, value in request.items() if key != "json"}
    rewritten["body"] = json.dumps(request["json"], ensure_ascii=False)
    if "content-type" not in map(str.lower, request.get("headers", ())):
        rewritten.setdefault("content_type", "application/json")
    return rewritten


def _holds_null(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(_holds_null, value)) if isinstance(value, list) else value is None
