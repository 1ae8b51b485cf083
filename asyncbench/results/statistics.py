"""The former home of `describe`."""

from asyncbench.results.summary import describe as describe
