"""Which asyncbench this is: its version, and whether its hot path is compiled."""

from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec
from typing import Literal

VERSION = "0.2.0"

Build = Literal["compiled", "plain"]


def this_build() -> Build:
    found = find_spec("asyncbench.core.call")  # one of the modules in hatch_build.py
    return "compiled" if found and isinstance(found.loader, ExtensionFileLoader) else "plain"
