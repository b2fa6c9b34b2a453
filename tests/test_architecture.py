"""Imports point one way, and private parts of Keras stay in one folder."""

import ast
import collections
import graphlib
import re

import keras
import pytest

import keras_metrics_ext as kme
from tests.support.helpers import ROOT

FLOORS = ["backend", "inputs", "intervals", "state", "core", "wrappers", "evaluation", "drawing"]
# Others build on the first two.
FIELDS = ["classification", "regression"]
FIELDS += ["retrieval", "text", "detection", "segmentation", "image", "survival"]
LAYERS = [*FLOORS, *FIELDS, "keras_hooks", "reporting", "models"]
PACKAGE = ROOT / "keras_metrics_ext"


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


IMPORTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): set(imports_of(path))
    for path in PACKAGE.glob("*/**/*.py")
}


def test_imports_point_down_the_layers():
    for module, imported in IMPORTS.items():
        layers = {name.split(".")[1] for name in imported if name.startswith("keras_metrics_ext.")}
        assert layers <= set(LAYERS[: LAYERS.index(module.split(".")[1]) + 1]), module


def test_nothing_needs_a_field_but_the_two_that_others_build_on():
    for module, imported in IMPORTS.items():
        layers = {name.split(".")[1] for name in imported if name.startswith("keras_metrics_ext.")}
        assert not layers & set(FIELDS[2:]) - {module.split(".")[1]}, module


def test_no_modules_import_each_other():
    graph = {module: imported & IMPORTS.keys() for module, imported in IMPORTS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_only_the_hooks_import_private_keras():
    users = {
        m for m, imported in IMPORTS.items() if any(n.startswith("keras.src") for n in imported)
    }
    assert {module.split(".")[1] for module in users} == {"keras_hooks"}


def test_the_base_class_adds_little_to_keras():
    added = {name for name in set(dir(kme.Metric)) - set(dir(keras.Metric)) if name[0] != "_"}
    assert added == {
        *("arguments", "blank", "build", "check", "declare", "default_name", "direction"),
        *("formula", "merge_state", "name"),
    }
    assert all(issubclass(cls, kme.Metric) for cls in (kme.F1Score, kme.Bootstrap, kme.SumMetric))


def private_names_in(path):
    """Those that the file defines, and those that it uses on objects other than its own."""
    defined, used = set(), set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            defined.add(node.id if isinstance(node, ast.Name) else node.attr)
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*", node.attr):
            is_own = ast.unparse(node.value) in ("self", "cls", "super()")
            used |= set() if is_own else {node.attr}
    return defined, used


@pytest.mark.slow
def test_no_folder_reaches_into_the_private_members_of_another():
    defined, used = collections.defaultdict(set), collections.defaultdict(set)
    for path in PACKAGE.glob("*/**/*.py"):
        folder = path.relative_to(PACKAGE).parts[0]
        for names, found in zip((defined, used), private_names_in(path), strict=True):
            names[folder] |= found
    for folder, names in used.items():
        own = defined[folder] | defined["core"]  # The core's are every metric's protocol.
        assert not (names - own) & set().union(*defined.values()), folder
