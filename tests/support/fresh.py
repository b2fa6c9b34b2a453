"""Uses the package in a process where nothing has installed a hook, and prints what it found."""

import importlib
import inspect
import json
import sys
import warnings

import keras

from tests.support.data import DATA

LABELS, SCORES = DATA["binary"]


def functions_of_keras():
    """What each function of Keras's modules and each method of their classes is now."""
    found = {}
    for module in [m for name, m in sys.modules.items() if name.startswith("keras.src")]:
        for name, value in vars(module).items():
            if inspect.isfunction(value):
                found[f"{module.__name__}.{name}"] = value
            elif inspect.isclass(value) and value.__module__ == module.__name__:
                for own in dir(value):
                    method = inspect.getattr_static(value, own, None)
                    if inspect.isfunction(method) or isinstance(method, property):
                        found[f"{module.__name__}.{name}.{own}"] = method
    return found


def replaced_since(before):
    now = functions_of_keras()
    return sorted(
        {id(now[name]): name for name in before if now[name] is not before[name]}.values()
    )


def identity(metrics=None, cls=keras.Sequential):
    model = cls([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=metrics)
    return model


def attribute():
    before = functions_of_keras()
    import keras_metrics_ext as kme

    found = {"at import": replaced_since(before)}

    class Holding(keras.Sequential):
        def __init__(self, layers):
            super().__init__(layers)
            self.area = kme.ROCAUC()
            if keras.__version__.startswith("3.8."):  # As docs/limits.md asks.
                self.area.build(LABELS.shape, SCORES.shape)

        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            self.area.update_state(y, y_pred)
            return {"renamed": self.area.result()}

    history = identity(cls=Holding).fit(SCORES, LABELS, verbose=0).history
    found |= {"value": history["renamed"][0], "after fit": replaced_since(before)}
    hooked = functions_of_keras()
    importlib.reload(kme).F1Score()
    return found | {"imported twice": replaced_since(hooked)}


def switched_off():
    before = functions_of_keras()
    with warnings.catch_warnings(record=True, action="always") as caught:
        import keras_metrics_ext as kme

        history = identity([kme.ROCAUC()]).fit(SCORES, LABELS, verbose=0).history
    ours = [str(w.message) for w in caught if w.filename == __file__]
    return {"after fit": replaced_since(before), "value": history["roc_auc"][0], "warnings": ours}


def evaluator():
    import keras_metrics_ext as kme

    model, stopping = identity(), keras.callbacks.EarlyStopping("val_f1")
    callbacks = [stopping, kme.Evaluator(["f1"], (SCORES, LABELS))]
    history = model.fit(SCORES, LABELS, epochs=4, verbose=0, callbacks=callbacks)
    return {
        "best": float(stopping.best),
        "epochs": len(history.epoch),
        "model is hooked": "keras_metrics_ext" in model.train_function.__module__,
    }


def loaded(path):
    import keras_metrics_ext  # noqa: F401
    import tests.support.helpers  # noqa: F401

    stopping = keras.callbacks.EarlyStopping("f1/1")
    model = keras.models.load_model(path)
    model.fit(SCORES, LABELS, verbose=0, callbacks=[stopping])
    return {
        "listed": model.evaluate(SCORES, LABELS, verbose=0),
        "stopping knows that higher is better": bool(stopping.monitor_op(1, 0)),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
