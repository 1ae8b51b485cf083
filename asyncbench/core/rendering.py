"""Lets a result save and display itself, although the reports are a layer above it.

The package's `__init__` hands the renderer down, so it is there before any result exists.
"""

from collections.abc import Callable
from typing import Any

render: Callable[[Any, Any], str]  # takes a result, an experiment or a comparison, and a format
