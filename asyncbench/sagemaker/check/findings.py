"""The outcome of each check."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from asyncbench.sagemaker.errors import AwsError


class Finding(NamedTuple):
    status: Literal["ok", "problem", "not checked"]
    subject: str
    text: str


class Findings:
    def __init__(self) -> None:
        self.found: list[Finding] = []

    def ok(self, subject: str, text: str) -> None:
        self.found.append(Finding("ok", subject, text))

    def problem(self, subject: str, text: str) -> None:
        self.found.append(Finding("problem", subject, text))

    def not_checked(self, subject: str, text: str) -> None:
        self.found.append(Finding("not checked", subject, text))

    @contextmanager
    def checking(self, subject: str) -> Iterator[None]:
        """For a block that calls AWS. If a call fails, the subject is noted as not checked."""
        try:
            yield
        except AwsError as error:
            if error.is_bad_credentials:
                raise
            self.not_checked(subject, str(error))
