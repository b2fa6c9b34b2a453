"""`help()` and an editor show each public name's arguments, result and example."""

import inspect
import re

import pytest

import keras_metrics_ext as kme
from tests.support import stub
from tests.support.helpers import ROOT

pytestmark = pytest.mark.any_backend


def test_the_stub_is_current():
    assert stub.PATH.read_text("utf-8") == stub.stub(), "Run `python -m tests.support.stub`."


@pytest.mark.parametrize("name", kme.__all__)
def test_help_has_an_example_of_its_own_and_says_what_is_returned(name):
    item = getattr(kme, name)
    examples = re.findall(r"^\s*(?:>>>|\.\.\.).*|```python.*?```", item.__doc__, re.M)
    examples += re.findall(r"```python.*?```", item.__doc__, re.S)
    is_made_by_users = inspect.isfunction(item) or issubclass(item, kme.Metric)
    assert re.search(rf"\b{name}\b" if is_made_by_users else ".", "\n".join(examples))
    if inspect.isfunction(item):
        assert "Returns:" in item.__doc__
        for argument in inspect.signature(item).parameters:
            assert re.search(rf"^ +\**{argument}:", item.__doc__, re.M), argument


def test_jedi_shows_every_argument_and_the_docstring():
    jedi = pytest.importorskip("jedi")
    project = jedi.Project(ROOT, added_sys_path=[str(ROOT)])
    lacking = {}
    for name in kme.__all__:
        item = getattr(kme, name)
        if item is kme.MetricFunction or isinstance(item, type) and issubclass(item, Warning):
            continue
        source = f"import keras_metrics_ext as kme\nkme.{name}("
        script = jedi.Script(source, project=project, environment=jedi.InterpreterEnvironment())
        shown = {p.name for signature in script.get_signatures() for p in signature.params}
        parameters = inspect.signature(item).parameters.values()
        missing = {p.name for p in parameters if p.kind is not p.VAR_KEYWORD} - shown
        if not any(item.__doc__[:30] in found.docstring() for found in script.infer(2, 5)):
            missing.add("the docstring")
        if missing:
            lacking[name] = missing
    assert not lacking
