"""The four hooks: their types, and whether a function can serve as one."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

from asyncbench.core.errors import argument
from asyncbench.core.request import Reply, Request
from asyncbench.hooks.response import Response
from asyncbench.hooks.user import User
from asyncbench.spec.problems import printable, refusal

Send = Callable[[Request], Awaitable[Reply | None] | Reply | None]
MakeBody = Callable[[Request], bytes]
OnResponse = Callable[[Response], object]
Scenario = Callable[[User], Awaitable[object]]
HookFunctions = Mapping[str, Callable[[Any], Any]]  # by the hook's name

_TAKES = {"scenario": "User", "on_response": "Response", "body": "Request", "send": "Request"}


def given_functions(**arguments: Callable[[Any], Any] | None) -> HookFunctions:
    """The hooks among the arguments of a public call. Raises SpecError."""
    given = {hook: function for hook, function in arguments.items() if function is not None}
    for hook, function in given.items():
        if not callable(function):
            fix = f"give a function that takes a {_TAKES[hook]}"
            raise refusal(argument(hook), f"is a {type(function).__name__}", fix)
        if hook in ("scenario", "on_response"):  # a wrong `send` or `body` fails each request
            check_function(argument(hook), hook, function)
    return given


def check_function(key: str, hook: str, function: Callable[..., Any]) -> None:
    """Raises SpecError, under `key`, if the function cannot be this hook."""
    parameter = _TAKES[hook].lower()
    form = f"{'async ' if hook == 'scenario' else ''}def {_name(function)}({parameter})"
    if cause := _misfit(hook, function):
        raise refusal(key, printable(f"is {describe(function)}, which {cause}"), f"write {form}")


def describe(function: Callable[..., Any]) -> str:
    """The function's name, with its file and line if it has them."""
    code = getattr(inspect.unwrap(_called(function)), "__code__", None)
    place = f" in {PurePath(code.co_filename).name}, line {code.co_firstlineno}" if code else ""
    return _name(function) + place


def is_coroutine_function(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(_called(function))


def _misfit(hook: str, function: Callable[..., Any]) -> str:
    called = _called(function)
    if inspect.isclass(function):
        return "is a class, not a function"
    if inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
        return "has a yield, so calling it would run none of it"
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        return f"cannot be called with one argument, the {_TAKES[hook]}"
    except ValueError:  # a built-in that has no signature
        return ""
    is_async = is_coroutine_function(function)
    if hook in ("on_response", "body") and is_async:
        return "is async, and would never be awaited"
    # A lambda or a decorator may well return a coroutine.
    may_be_async = is_async or _name(function) == "<lambda>" or hasattr(called, "__wrapped__")
    return "is not async" if hook == "scenario" and not may_be_async else ""


def _called(function: Any) -> Any:
    function = _without_partials(function)
    return function if inspect.isroutine(function) else type(function).__call__


def _name(function: Any) -> str:
    function = _without_partials(function)
    return str(getattr(function, "__name__", type(function).__name__))


def _without_partials(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return function
