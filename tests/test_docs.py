"""The README and the manual run, and agree with the package."""

import contextlib
import doctest
import inspect
import re
import runpy
import tomllib
import warnings

import keras
import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support.cases import cases_of
from tests.support.helpers import BACKEND, ROOT, only_on, problem

GUIDES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = sorted((ROOT / "docs" / "recipes").glob("*.md"))
PAGES = GUIDES + RECIPES
IMPORTED_BACKEND = re.compile(r"^import (tensorflow|jax|torch)\b", re.MULTILINE)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def given_names():
    (x, y), (x_val, y_val) = problem(128), problem(96, seed=1)
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1, "sigmoid")])
    return {"x": x, "y": y, "x_val": x_val, "y_val": y_val, "model": model, "__name__": "page"}


@only_on("tensorflow")
@pytest.mark.parametrize("page", [p for p in GUIDES if blocks(p, "python")], ids=lambda p: p.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = given_names()
    for block in blocks(page, "python"):
        if not IMPORTED_BACKEND.search(block):
            exec(block, names)
    assert "kme" in names


@only_on("tensorflow")
@pytest.mark.parametrize("page", RECIPES, ids=lambda page: page.name)
def test_a_recipe_is_a_whole_program(page, tmp_path, monkeypatch):
    (program,) = blocks(page, "python")
    if "keras_hub" in program:
        pytest.skip("tests/models/test_keras_hub.py runs it, with a tiny model.")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipe.py").write_text(program, "utf-8")
    with warnings.catch_warnings(action="error", category=kme.UndefinedMetricWarning):
        runpy.run_path("recipe.py")


def test_the_readme_lists_every_page():
    links = re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text("utf-8").partition("## Manual")[2])
    assert sorted(ROOT / link for link in links) == sorted(PAGES[1:])


@contextlib.contextmanager
def as_in_a_process_of_its_own(monkeypatch):
    if BACKEND == "torch":
        from torch import distributed

        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        keras.distribution.set_distribution(None)
        if BACKEND == "torch":
            distributed.destroy_process_group()


def test_code_for_this_backend_runs(monkeypatch):
    everything = (block for page in GUIDES for block in blocks(page, "python"))
    (block,) = (block for block in everything if IMPORTED_BACKEND.findall(block) == [BACKEND])
    names = given_names()
    with as_in_a_process_of_its_own(monkeypatch):
        exec(block, names)
    assert 0 < names["model"].history.history["roc_auc"][0] < 1


def failures(text, names):
    examples = doctest.DocTestParser().get_doctest(text, names, "examples", None, 0)
    assert examples.examples
    return doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "pycon")], ids=lambda p: p.name)
def test_shown_output_is_real(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not failures("\n".join(blocks(page, "pycon")), {})


@pytest.mark.parametrize(
    "name",
    [n for n in kme.__all__ if ">>>" in (vars(kme)[n].__doc__ or "")],
)
@pytest.mark.any_backend
def test_docstring_examples(name):
    assert not failures(
        vars(kme)[name].__doc__, {**vars(kme), "keras": keras, "np": np, "__name__": name}
    )


@pytest.mark.parametrize("cls", registry.classes.values())
def test_help_shows_an_example_the_shapes_and_the_functions_options(cls):
    function = getattr(kme, cls.key)
    assert all(
        part in x.__doc__ for x in (cls, function) for part in (">>>", "Shapes:", "Returns:")
    )
    options = set(inspect.signature(function).parameters) - {"y_true", "y_pred", "sample_weight"}
    assert options == set(inspect.signature(cls).parameters)


def test_the_table_of_metrics_follows_the_registry():
    text = (ROOT / "docs" / "metrics.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)(.*?)` \| `(\w+)` \| (.+?) \| (\w+) \| .+ \|$", text, re.M)
    assert sorted(row[2] for row in rows) == sorted(registry.classes)
    task_of_data = {
        **dict.fromkeys(("binary", "two_units"), "binary"),
        **dict.fromkeys(("multiclass", "ordinal"), "multi-class"),
        **dict.fromkeys(("regression", "outputs", "signed"), "regression"),
        **dict.fromkeys(("relevance", "right_item"), "ranking"),
        "id_lists": "ranking",
        "box_pairs": "boxes",
        "features": "features",
        **dict.fromkeys(("instances", "objects"), "instances"),
        "multilabel": "multi-label",
        **dict.fromkeys(("tags", "tokens", "frames"), "sequences"),
        **dict.fromkeys(("quantiles", "interval"), "quantiles"),
        **{name: name for name in ("masks", "images", "boxes", "survival")},
    }
    for name, arguments, key, tasks, better in rows:
        cls = registry.classes[key]
        assert name == cls.__name__
        assert better == {"max": "higher", "min": "lower", None: "neither"}[cls.direction]
        assert set(tasks.split(", ")) == {task_of_data[case.data] for case in cases_of(key)}, key
        for argument, default in re.findall(r"(\w+)=([^,)]+)", arguments):
            assert inspect.signature(cls).parameters[argument].default == eval(default)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_recipe_without_tensorflow_installs_all_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needed = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    (recipe,) = re.findall(
        r"`pip install ([\w ]+) && pip install --no-deps", PAGES[0].read_text("utf-8")
    )
    assert set(recipe.split()) == needed - {"tensorflow"}
