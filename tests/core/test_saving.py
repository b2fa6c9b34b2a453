"""Saved models open whole, and a file cannot make loading import or run anything."""

import json
import sys
from unittest import mock

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from keras_metrics_ext.core import registry
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import ROOT, classifier, problem, run_python
from tests.support.released_models import logs_of
from tests.support.users_module import batch_f1, cost, within_one

RELOAD = """
import json, sys
import keras
import numpy as np
import keras_metrics_ext

def report(name):
    model = keras.models.load_model(name)
    logs = model.evaluate(np.load("x.npy"), np.load("y.npy"), verbose=0, return_dict=True)
    modules = {m.name: type(m).__module__.split(".")[0] for m in model.metrics[-1].metrics}
    return logs, modules

reports = {name: report(name) for name in ("own.keras", "own.h5")}
try:
    keras.models.load_model("users.keras")
except (TypeError, ValueError) as error:
    reports["refusal"] = str(error)
assert "tests.support.users_module" not in sys.modules
import sklearn.metrics, tests.support.users_module
reports |= {name: report(name) for name in ("users.keras", "users.h5")}
print(json.dumps(reports))
"""


@pytest.mark.slow
def test_models_reload_in_a_new_process(tmp_path):
    own = [
        *(
            kme.F1Score(threshold=0.3, name="eager_f1"),
            kme.Precision(thresholds=0.6),
            kme.R2Score(),
        ),
        *(kme.recall, kme.get_f1, "f1", "macro_f1", "qwk", "recall_at_precision"),
        kme.Jaccard(average=None, class_names=["a $", "b/é"], zero_division=np.nan),
        kme.Collection(["mcc", kme.BestThreshold(kme.FBetaScore(2))]),
        kme.Bootstrap(kme.AveragePrecision(num_bins=64), seed=3),
    ]
    users = [
        kme.EpochMetric(batch_f1, direction="max"),
        kme.EpochMetric(sk.roc_auc_score, max_fpr=np.float32(0.5)),
        *(cost, within_one, kme.Bootstrap(cost.metric_class(threshold=0.2, name="strict"), seed=0)),
    ]
    x, y = problem(64)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", y)
    expected = {}
    for name, metrics in (("own", own), ("users", users)):
        model = classifier(metrics)
        expected[name] = model.evaluate(x, y, verbose=0, return_dict=True)
        model.save(tmp_path / f"{name}.keras")
        model.save(tmp_path / f"{name}.h5")

    reports = json.loads(run_python("-c", RELOAD, cwd=tmp_path).stdout.splitlines()[-1])
    assert "import tests.support.users_module" in reports.pop("refusal")
    for file, (logs, modules) in reports.items():
        assert logs == pytest.approx(expected[file.split(".")[0]], abs=1e-6)
        assert "keras" not in modules.values()


def assert_same_arguments(now, saved):
    """Later arguments may have come, and an unnumbered format's False was no word on logits."""
    if isinstance(saved, dict):
        for key, value in saved.items():
            is_default = key == "from_logits" and value is False and "format_version" not in saved
            assert_same_arguments(now[key], None if is_default else value)
    elif isinstance(saved, list):
        for pair in zip(now, saved, strict=True):
            assert_same_arguments(*pair)
    else:
        assert json.dumps(now) == json.dumps(saved)


def test_released_names_and_config_keys_still_load():
    """`saved_format.json` is what releases have written: add to it, and never change it."""
    import sklearn.metrics  # noqa: F401

    released = json.loads((ROOT / "tests" / "saved_format.json").read_text())
    for name, config in released["classes"].items():
        loaded = keras.saving.get_registered_object(name).from_config(config)
        assert_same_arguments(json.loads(json.dumps(loaded.get_config())), config)
    assert set(released["functions"]) == set(registry.strings)
    assert {f"keras_metrics_ext>{cls.__name__}" for cls in registry.classes.values()} <= set(
        released["classes"]
    )
    assert all(
        keras.saving.get_registered_object(f"keras_metrics_ext>{key}")
        for key in released["functions"]
    )


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_cannot_be_saved(tmp_path, suffix):
    with pytest.raises(ValueError, match="lambda.*`def`"):
        classifier([kme.EpochMetric(lambda y_true, y_pred: 0)]).save(tmp_path / f"model{suffix}")


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("this", "s"),
        ("shutil", "copy"),
        ("numpy", "save"),
        ("tests.support.helpers", "subprocess.run"),
        (__name__, "run_python"),
    ],
)
def test_a_file_cannot_name_just_any_function(module, name):
    config = kme.EpochMetric(batch_f1).get_config() | {"fn": {"module": module, "name": name}}
    with pytest.raises(ValueError, match="imports nothing"):
        kme.EpochMetric.from_config(config)
    assert "this" not in sys.modules


def test_custom_objects_supply_a_function():
    config = kme.EpochMetric(batch_f1).get_config() | {"fn": {"module": "gone", "name": "score"}}
    with keras.saving.custom_object_scope({"score": batch_f1}):
        assert kme.EpochMetric.from_config(config).fn is batch_f1


def test_formulas_from_one_factory_stay_apart():
    def priced(price):
        return kme.from_counts(lambda tp, fp, fn, tn: price * fn, name="bill").metric_class()

    saved = [keras.saving.serialize_keras_object(priced(price)) for price in (2, 3)]
    assert [float(keras.saving.deserialize_keras_object(c)([1], [0.1])) for c in saved] == [2, 3]


RELEASED = sorted(p for p in (ROOT / "tests" / "saved_models").glob("*/*") if p.suffix != ".json")


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.name}")
@pytest.mark.filterwarnings("ignore:Two metrics")
@pytest.mark.usefixtures("little_room")
def test_released_models_load_with_their_keys_and_values(path):
    recorded = json.loads((path.parent / "values.json").read_text())[path.stem]
    # Keras 3.8 cannot find its own loss of that name in an .h5 file.
    is_mse = path.name == "layers.h5" and keras.__version__.startswith("3.8.")
    model = keras.models.load_model(
        path, {"mse": keras.losses.mean_squared_error} if is_mse else None
    )
    if recorded["data"] is None:
        assert len(model.get_compile_config()["metrics"]) > 12
        return
    if path.stem == "functions_tokens":  # Its recorded values count unmarked padding as tokens.
        with pytest.warns(kme.InvalidInputWarning, match="`ignore_class=0`"):
            assert logs_of(model, "tokens").keys() == recorded["logs"].keys()
        return
    if path.stem == "functions_quantiles":  # Its recorded CRPS guessed the quantiles' levels.
        with pytest.warns(kme.InvalidInputWarning, match=r"CRPS\(alpha="):
            logs = logs_of(model, "quantiles")
        assert np.isnan(logs["crps"])
        assert logs | {"crps": 0} == pytest.approx(recorded["logs"] | {"crps": 0}, rel=1e-5)
        return
    y_true, y_pred = DATA[recorded["data"]]
    model.run_eagerly = True  # Compiling is tested elsewhere, and would take most of the time.
    with mock.patch.object(type(device), "suits_host", lambda self, x: device.is_concrete(x)):
        logs = logs_of(model, recorded["data"])
    if "micro_average_precision" in logs:  # The first release's bins had this 2e-4 too high.
        exact = REFERENCES["average_precision"](y_true, y_pred, None, average="micro")
        recorded["logs"]["micro_average_precision"] = exact
    assert logs.keys() == recorded["logs"].keys()
    # The first two releases gave percentile intervals, which did not hold.
    for key in [key.removesuffix("/low") for key in logs if key.endswith("/low")]:
        assert logs.pop(f"{key}/low") <= logs[key] <= logs.pop(f"{key}/high")
    assert logs == pytest.approx({key: recorded["logs"][key] for key in logs}, rel=1e-5, abs=1e-6)
