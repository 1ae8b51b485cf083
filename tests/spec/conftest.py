import pytest

from asyncbench.core.errors import SpecError
from asyncbench.planning.planner import plan
from asyncbench.spec.model import Spec

BASE = {"target": {"endpoint": "demo"}, "stage": [{"rate": 10, "duration": 1}], "load": {"seed": 1}}


@pytest.fixture
def planned(tmp_path):
    """Plans a small spec with these tables replaced. `data` is written to the file "data"."""

    def make(data=None, options=None, **tables):
        if data is not None:
            (tmp_path / "data").write_bytes(data.encode() if isinstance(data, str) else data)
        return plan(Spec.from_dict(BASE | tables, base_dir=tmp_path), **options or {})

    return make


@pytest.fixture
def refused(planned):
    def message(*arguments, **tables):
        with pytest.raises(SpecError) as caught:
            planned(*arguments, **tables)
        return str(caught.value)

    return message
