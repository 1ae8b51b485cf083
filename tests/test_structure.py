"""Rules about the package's shape that import-linter cannot hold."""

import ast
import dataclasses
import inspect
import typing
from collections import Counter, defaultdict
from pathlib import Path

import pydantic

import asyncbench

PACKAGE = Path(asyncbench.__file__).parent
MODULES = [path for path in PACKAGE.rglob("*.py") if "templates" not in path.parts]


def test_no_folder_has_more_than_12_modules():
    counts = Counter(path.parent for path in MODULES if path.name != "__init__.py")
    assert {folder: count for folder, count in counts.items() if count > 12} == {}


def type_names(tree):
    """Its classes, and the aliases at its top level, which are named in CapWords."""
    yield from (node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    for node in tree.body:
        is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
        if is_assignment and isinstance(target := next(ast.iter_child_nodes(node)), ast.Name):
            name = target.id.lstrip("_")
            if name[:1].isupper() and not name.isupper():
                yield target.id


def test_no_type_name_is_defined_twice():
    homes = defaultdict(list)
    for path in MODULES:
        for name in type_names(ast.parse(path.read_bytes())):
            homes[name.lstrip("_")].append(path.relative_to(PACKAGE).as_posix())
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_type_checkers_and_programs_get_the_same_public_names():
    imported = {
        alias.name: getattr(__import__(node.module, fromlist=[alias.name]), alias.name)
        for branch in ast.parse((PACKAGE / "__init__.py").read_bytes()).body
        if isinstance(branch, ast.If)
        for node in branch.body
        for alias in node.names
    }
    assert imported == {name: getattr(asyncbench, name) for name in asyncbench.__all__}


def types_in(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("asyncbench"):
        yield annotation
    for part in typing.get_args(annotation):
        yield from types_in(part)


def given_out_by(public):
    """The annotations of what a call returns, or of a class's fields."""
    if inspect.isfunction(public):
        returned = public.__annotations__["return"]
        return [inspect.unwrap(public).__globals__.get(returned, returned)]
    if issubclass(public, pydantic.BaseModel):
        return [field.annotation for field in public.model_fields.values()]
    is_record = dataclasses.is_dataclass(public) or typing.is_typeddict(public)
    return typing.get_type_hints(public).values() if is_record else []


def test_every_type_that_a_public_name_gives_out_is_public():
    public = [getattr(asyncbench, name) for name in asyncbench.__all__]
    given = {kind for each in public for hint in given_out_by(each) for kind in types_in(hint)}
    assert len(given) > 30
    assert given - set(public) == set()
    errors = [each for each in public if inspect.isclass(each) and issubclass(each, Exception)]
    assert all(issubclass(each, asyncbench.AsyncbenchError) for each in errors)
