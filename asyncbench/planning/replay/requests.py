"""Gives requests the bodies and arguments of the traces' rows."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from asyncbench.core.bodies.chat import PlannedChat, RowLengths
from asyncbench.core.bodies.rows import RowBodies, StoredRows
from asyncbench.core.errors import Note
from asyncbench.core.plan import RequestKind, Trace
from asyncbench.planning.bodies import BINARY
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.replay.trace import LoadedTrace, load_trace, read_options
from asyncbench.planning.tables.header import plain_heading
from asyncbench.planning.target import ARGUMENT_HEADERS, header_for, merge_headers
from asyncbench.spec.checks.routing import request_key
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems, printable, refusal, show
from asyncbench.spec.sections import BODY_SOURCES, ROW_ARGUMENTS, ROW_BODIES, RequestSpec, Target

_BODY_HEADINGS = ("body", "bodybase64", "endpointinput")


class Replays:
    """The traces of a spec's stages. `has_body_hook` says that a hook makes every body."""

    def __init__(
        self,
        spec: Spec,
        target: Target,
        inputs: PlanInputs,
        problems: Problems,
        *,
        has_body_hook: bool,
    ) -> None:
        self._spec, self._has_body_hook, self._inputs = spec, has_body_hook, inputs
        self._requests = requests = spec.request or [RequestSpec()]
        wishes = {
            "wants_bodies": not all(map(self._has_own_bodies, requests)),
            "wants_replies": any(each.expect and each.expect.captured for each in requests),
            "wants_lengths": any(each.chat for each in requests),
            "is_for_cluster": spec.cluster is not None,
        }
        self._loaded: dict[int, LoadedTrace] = {}
        for index, stage in enumerate(spec.stage):
            if stage.replay:
                with problems.gathering():
                    options = read_options(index, stage, **wishes)
                    self._loaded[index] = load_trace(stage, options, target, inputs)
        self._rows = tuple(each.rows for each in self._loaded.values() if each.rows)
        if any(map(self._has_own_bodies, requests)):
            inputs.warnings += self._unsent_body_warnings()

    @property
    def traces(self) -> Mapping[int, Trace]:
        """By the stage's index."""
        traces, first_row = {}, 0
        for index, (trace, rows) in self._loaded.items():
            traces[index] = replace(trace, first_row=first_row) if rows else trace
            first_row += len(rows.starts) if rows else 0
        return traces

    @property
    def sends_bodies(self) -> bool:
        return any(rows.has_bodies for rows in self._rows)

    @property
    def model_column(self) -> str:
        """The heading of the first trace's models, if any has some."""
        named = (each.trace for each in self._loaded.values() if each.trace.models is not None)
        return next((dict(trace.reading.used)["model"] for trace in named), "")

    def digest_with(self, own_digest: str) -> str:
        """The digest of the spec's own bodies, changed by whatever the rows add to them."""
        if not self._rows:
            return own_digest
        text = " ".join([own_digest, *(rows.digest for rows in self._rows)])
        return hashlib.sha256(text.encode()).hexdigest()[: len(own_digest)]

    def with_rows(
        self, kinds: tuple[RequestKind, ...], problems: Problems, *, sagemaker: bool
    ) -> tuple[RequestKind, ...]:
        """The requests, each with a body for every row if the rows add anything to its own."""
        found = []
        for index, (request, kind) in enumerate(zip(self._requests, kinds, strict=True)):
            if request.expect and request.expect.captured:
                with problems.gathering():
                    self._require_replies(request_key(self._spec, index), request)
            found.append(self._with_rows(request, kind, sagemaker=sagemaker))
            if self.sends_bodies and not self._has_own_bodies(request):
                self._inputs.warnings += self._replaced_header_warnings(kind)
        return tuple(found)

    def _with_rows(
        self, request: RequestSpec, kind: RequestKind, *, sagemaker: bool
    ) -> RequestKind:
        is_stream = sagemaker and request.stream
        names = {each: header_for(each, sagemaker_stream=is_stream) for each in ROW_ARGUMENTS}
        if self.sends_bodies and not self._has_own_bodies(request):
            return replace(
                kind,
                bodies=RowBodies(self._rows, names),
                method=request.method or "POST",
                headers=merge_headers((("Content-Type", BINARY),), kind.headers),
            )
        if kind.chat and (longest := self._longest_row()):
            chat = replace(kind.chat, longest_row=longest[0], longest_row_place=longest[1])
            self._inputs.warnings += self._replaced_length_warnings(chat)
            assert not isinstance(kind.bodies, RowBodies)
            return replace(kind, chat=chat, bodies=RowBodies(self._rows, names, kind.bodies))
        if any(map(_names_arguments, self._rows)) and not isinstance(kind.bodies, RowBodies):
            return replace(kind, bodies=RowBodies(self._rows, names, kind.bodies))
        return kind

    def _longest_row(self) -> tuple[RowLengths, str] | None:
        """The token counts of the row that has the most, and its place."""
        found = []
        for rows in self._rows:
            if rows.token_totals is not None:
                row = int(rows.token_totals.argmax())
                found.append((rows.lengths(row) or RowLengths(), rows.place(row)))
        return max(found, key=lambda each: each[0].total, default=None)

    def _unnamed_columns(self) -> Iterator[tuple[str, str]]:
        """Each column that is used although its stage does not name it, and its heading."""
        for index, (trace, _) in self._loaded.items():
            named = self._spec.stage[index].columns or {}
            yield from (each for each in trace.reading.used if each[0] not in named)

    def _replaced_length_warnings(self, chat: PlannedChat) -> Iterator[Note]:
        for column, heading in self._unnamed_columns():
            if column in ("input_tokens", "output_tokens") and getattr(chat, column):
                yield Note(
                    "trace_wins",
                    f"The trace's {show(heading)} replaces chat.{column}. To use the spec's, "
                    f"set columns = {{ {column} = false }} under [[stage]].",
                )

    def _has_own_bodies(self, request: RequestSpec) -> bool:
        return self._has_body_hook or bool(request.given(*BODY_SOURCES))

    def _require_replies(self, key: str, request: RequestSpec) -> None:
        key = f"{key}.expect.captured"
        if self._has_own_bodies(request):
            cause = "is true, but the captured replies are to other bodies than the spec's own"
            raise refusal(key, cause, "remove those, so that the captured ones are sent")
        if not any(rows.has_replies for rows in self._rows):
            fix = "replay Data Capture that has both inputs and outputs, or remove it"
            raise refusal(key, "is true, but no stage replays a captured reply", fix)

    def _replaced_header_warnings(self, kind: RequestKind) -> Iterator[Note]:
        of_spec = {name.lower() for name, _ in kind.headers}
        for column, heading in self._unnamed_columns():
            if ARGUMENT_HEADERS.get(column, "").lower() in of_spec:
                yield Note(
                    "trace_wins",
                    f"The trace's {show(heading)} replaces the spec's {column}. To send the "
                    f"spec's, set columns = {{ {column} = false }} under [[stage]].",
                )

    def _unsent_body_warnings(self) -> Iterator[Note]:
        for index, (trace, _) in self._loaded.items():
            stage, reading = self._spec.stage[index], trace.reading
            named = [(stage.columns or {}).get(column) for column in ROW_BODIES]
            wanted = {*_BODY_HEADINGS, *(plain_heading(at) for at in named if isinstance(at, str))}
            headings = (*reading.ignored, *(heading for _, heading in reading.used))
            found = next((each for each in headings if plain_heading(each) in wanted), None)
            if found and False not in named:
                yield Note(
                    "trace_bodies_unsent",
                    f"{printable(str(stage.replay))} has bodies under {show(found)}, but the "
                    "spec's own are sent. Remove those to send the trace's, or to keep them "
                    "without this warning, set columns = { Body = false } under [[stage]].",
                )


def _names_arguments(rows: StoredRows) -> bool:
    return not rows.named.isdisjoint(ROW_ARGUMENTS)
