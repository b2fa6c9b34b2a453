"""Which Keras the package runs on."""

from tests.support.helpers import (
    only_on,
    run_python,
)


def test_old_keras_is_refused_on_import(tmp_path):
    (tmp_path / "keras.py").write_text("__version__ = '2.15.0'")
    done = run_python("-c", "import keras_metrics_ext", cwd=tmp_path, check=False)
    assert "ImportError: keras_metrics_ext needs Keras 3" in done.stderr


@only_on("jax")
def test_the_switch_for_legacy_tf_keras_does_not_concern_us():
    done = run_python(
        "-c", "import keras_metrics_ext as k; print(float(k.f1([1], [1])))", TF_USE_LEGACY_KERAS="1"
    )
    assert done.stdout.split()[-1] == "1.0"
