"""Fine-tune a pretrained text classifier with keras-hub, choose a threshold, and write a report.

It needs keras-hub, installed as docs/recipes/fine-tuning.md says, and a CSV file with a column of
texts and one of 0 and 1:

    python examples/fine_tuning.py messages.csv --label is_spam
"""

import argparse

import keras
import keras_hub
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

import keras_metrics_ext as kme

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv")
parser.add_argument("--text", default="text", help="the column of texts")
parser.add_argument("--label", default="label", help="the column of 0 and 1")
parser.add_argument("--preset", default="hf://distilbert/distilbert-base-uncased")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--rows", type=int, help="use only this many rows, for a quick run on a CPU")
arguments = parser.parse_args()

# As text, so that a message that says "NA" stays one.
options = {"sep": None, "engine": "python", "dtype": str, "na_filter": False, "index_col": False}
options |= {"encoding": "utf-8-sig", "skipinitialspace": True}
table = pd.read_csv(arguments.csv, nrows=arguments.rows, **options)
table = table.rename(columns=lambda name: name.strip().lower())
names = [arguments.text.lower(), arguments.label.lower()]
if not set(names) <= set(table.columns):
    parser.error(
        f"The first line must name the columns {names}, but it has {list(table.columns)}. "
        "Delete any lines above the header, or pass --text and --label."
    )
table = table[names].set_axis(["text", "label"], axis=1)
table = table[(table != "").any(axis=1)]
labels = pd.to_numeric(table.label, errors="coerce")
if wrong := table.label[~labels.isin([0, 1])].tolist():
    parser.error(f"Each label must be 0 or 1. Correct or delete the row with {wrong[0]!r}.")
table["label"] = labels.astype(int)

train, rest = train_test_split(table, test_size=0.4, stratify=table.label, random_state=0)
validation, test = train_test_split(rest, test_size=0.5, stratify=rest.label, random_state=0)
train, validation, test = ((list(t.text), t.label.to_numpy()) for t in (train, validation, test))

model = keras_hub.models.TextClassifier.from_preset(arguments.preset, num_classes=2)
model.preprocessor.sequence_length = 48
# The task keeps its own loss, which tells our metrics that its two outputs are logits.
model.compile(metrics=["f1", "average_precision"])
history = model.fit(
    *train,
    validation_data=validation,
    epochs=arguments.epochs,
    callbacks=[keras.callbacks.EarlyStopping("val_f1", restore_best_weights=True)],
    verbose=2,
)

# The threshold is chosen on the validation rows, and judged on the test rows.
held_out = kme.predictions(model, validation, verbose=0)
print(f"val_f1 in History {max(history.history['val_f1']):.5f}")
print(f"from scikit-learn {f1_score(validation[1], held_out.y_pred.argmax(1)):.5f}")
threshold = kme.Threshold("f1")
print(threshold.adapt(held_out.y_true, held_out.y_pred))

tested = kme.predictions(model, test, verbose=0)
decisions = keras.ops.convert_to_numpy(threshold(tested.y_pred))
print(f"test F1 at that threshold {f1_score(test[1], decisions):.5f}")
tested.report(title="Fine-tuned text classifier", inputs=True).save("report.html")
print("The report is in report.html.")
