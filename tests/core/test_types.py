"""A type checker accepts the manual and the examples as a user runs it, and finds mistakes."""

import re
import sys

import pytest

from tests.support.helpers import ROOT, run_python
from tests.test_docs import PAGES, blocks

pytestmark = pytest.mark.any_backend
GIVEN = "from typing import Any\nx: Any\ny: Any\nx_val: Any\ny_val: Any\nmodel: Any\n"
RIGHT = [
    'kme.F1Score(class_names=["a", "b"], average=None, labels=[0, 1], threshold=[0.2, 0.5])',
    "kme.NDCG(k=[3, 5]), kme.ndcg(y, y, k=[3, 5]), kme.f1(y, y, sample_weight=y)",
    'kme.ByGroup(kme.F1Score, ["sex", 0], [["f", "m"], range(3)], name=None)',
    'kme.Bootstrap(kme.PerExample("dice", empty=1.0), cluster="id")',
    'comparison: kme.Comparison = kme.compare("f1", y, kme.Runs([y, y]), y)',
    'page: kme.Page = kme.report(y, y, class_names=["a", "b"])',
    "curve: kme.Curve = kme.ROCAUC().curve()",
    "bins: kme.ReliabilityCurve = kme.CalibrationError().curve()",
    "table: kme.ClassificationReport = kme.classification_report(y, y)",
]
WRONG = [
    'kme.F1Score(averag="macro")',
    'kme.F1Score(average="marco")',
    'kme.F1Score(threshold="high")',
    'kme.f1(y, y, averag="macro")',
    'kme.f1(y, y, average="marco")',
    "kme.NDCG(k=2.5)",
    'kme.Bootstrap("f1", replicats=50)',
    'kme.Bootstrap("f1", confidence="95%")',
    "kme.Bootstrap(3)",
    'kme.ByGroup("f1", "sex", group=["f", "m"])',
    'kme.PerExample("dice", empty="skipp")',
    'kme.PerQuery("mrr", by=0.5)',
    'kme.BestThreshold("f1", num_bin=64)',
    'kme.EqualizedOdds("sex", ["f", "m"], method="ration")',
    'kme.Transformed("mae", y_true=2.0)',
    'kme.EpochMetric(len, direction="up")',
    'kme.compare("f1", y, y, y, margins=0.1)',
    'kme.report(y, y, class_name=["a", "b"])',
    'kme.report(y, y, task="binery")',
]


@pytest.mark.slow
def test_mypy_accepts_what_is_documented_and_rejects_mistakes(tmp_path):
    pytest.importorskip("mypy")
    opening = f"{GIVEN}import keras_metrics_ext as kme\n"
    sources = {"right": opening + "\n".join(RIGHT), "wrong": opening + "\n".join(WRONG)}
    sources |= {f"page_{i}": GIVEN + "".join(blocks(p, "python")) for i, p in enumerate(PAGES)}
    sources |= {path.stem: path.read_text("utf-8") for path in (ROOT / "examples").glob("*.py")}
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source, "utf-8")
    # The frameworks' own types are not ours to check, and would take minutes to read.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nignore_missing_imports = True\ncheck_untyped_defs = True\n"
        f"python_executable = {sys.executable}\n"
        "[mypy-jax.*,keras.*,tensorboard.*,tensorflow.*,torch.*,pandas.*]\nfollow_imports = skip\n"
        "follow_imports_for_stubs = True\n"
    )
    files = [f"{name}.py" for name in sources]
    output = run_python("-m", "mypy", *files, cwd=tmp_path, check=False, MYPYPATH=str(ROOT)).stdout
    errors = set(re.findall(r"^(\S+)\.py:(\d+): error", output, re.M))
    first = opening.count("\n") + 1
    assert errors == {("wrong", str(first + i)) for i in range(len(WRONG))}, output
