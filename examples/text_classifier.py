"""Train a yes-or-no text classifier on a CSV file, and keep the model with the best val_f1.

For pairs of questions:

    python examples/text_classifier.py pairs.csv --text question1 question2 --label is_duplicate
"""

import argparse
import csv
import math
import sys

import keras
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

import keras_metrics_ext as kme

BATCH_SIZE = 128
FEATURES = 5000
# With fewer examples of a class, a fifth of them leaves nothing to validate on.
FEWEST_PER_CLASS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("csv", help="a file whose first line names its columns")
    parser.add_argument(
        "--text", nargs="+", default=["text"], type=str.lower, help="the text columns"
    )
    parser.add_argument("--label", default="label", type=str.lower, help="the column of 0 and 1")
    parser.add_argument("--separator", help="by default, pandas finds it in the first line")
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--checkpoint", default="best_f1.keras", help="where the best model goes")
    parser.add_argument("--scikeras", action="store_true", help="train through KerasClassifier")
    arguments = parser.parse_args()
    if arguments.epochs < 1 or not arguments.checkpoint.endswith((".keras", ".h5")):
        parser.error("--epochs must be at least 1, and --checkpoint end in .keras or .h5")
    return arguments


def read_table(arguments: argparse.Namespace) -> pd.DataFrame:
    try:
        # As text, so that a message that says "NA" or "null" stays one.
        table = pd.read_csv(
            arguments.csv,
            sep=arguments.separator,
            engine="python",
            encoding=arguments.encoding,
            dtype=str,
            keep_default_na=False,
            index_col=False,
        )
    except OSError as error:
        sys.exit(f"error: {error}")
    except (ValueError, LookupError, csv.Error) as error:
        sys.exit(
            f"error: {str(error).strip()} (the first line must name the columns, with no title or "
            "notes above it; check --separator and --encoding too)"
        )
    table = table.rename(columns=lambda name: name.strip().lower()).fillna("")
    for column in (*arguments.text, arguments.label):
        if list(table.columns).count(column) != 1:
            sys.exit(
                f"error: expected one column {column!r}, and the first line has "
                f"{list(table.columns)} (check --text, --label and --separator)"
            )
    return table


def read_labels(cells: pd.Series) -> pd.Series:
    """0 or 1 for each row that has a label."""
    words = cells.str.strip().str.lower().replace({"false": "0", "true": "1"})
    labels = pd.to_numeric(words[words != ""], errors="coerce")
    for row in labels.index[~labels.isin([0, 1])]:
        sys.exit(f"error: {cells.name!r} must be 0 or 1, but data row {row + 1} has {cells[row]!r}")
    counts = [int((labels == label).sum()) for label in (0, 1)]
    if min(counts) < FEWEST_PER_CLASS:
        sys.exit(f"error: labels 0 and 1 need {FEWEST_PER_CLASS} rows each, but have {counts}")
    if len(labels) < len(cells):
        print(f"Skipped {len(cells) - len(labels)} row(s) with no label.")
    return labels.astype(int)


def tf_idf(training: pd.DataFrame, validation: pd.DataFrame) -> list[sparse.csr_matrix]:
    """One vocabulary for all text columns, and each column's vector side by side."""
    vectorizer = TfidfVectorizer(max_features=FEATURES // training.shape[1], dtype=np.float32)
    try:
        vectorizer.fit(training.to_numpy().ravel())
    except ValueError:
        sys.exit(f"error: {list(training.columns)} hold no words (check --text)")
    return [
        sparse.hstack([vectorizer.transform(cells) for _, cells in part.items()], format="csr")
        for part in (training, validation)
    ]


class Batches(keras.utils.PyDataset):
    """Makes one batch dense at a time, so that a large file fits in memory."""

    def __init__(self, x: sparse.csr_matrix, y: np.ndarray) -> None:
        super().__init__()
        self.x, self.y = x, y

    def __len__(self) -> int:
        return math.ceil(len(self.y) / BATCH_SIZE)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        rows = slice(index * BATCH_SIZE, (index + 1) * BATCH_SIZE)
        return self.x[rows].toarray(), self.y[rows]


def build_model(features: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((features,)),
            keras.layers.Dense(512, "relu"),
            keras.layers.Dropout(0.5),
            keras.layers.Dense(128, "relu"),
            keras.layers.Dropout(0.5),
            keras.layers.Dense(1, "sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy", metrics=[kme.F1Score()])
    return model


def show(epoch: int, logs: dict[str, float]) -> None:
    print(f"epoch {epoch + 1:2}   f1 {logs['f1']:.4f}   val_f1 {logs['val_f1']:.4f}")


def main() -> None:
    arguments = parse_arguments()
    table = read_table(arguments)
    labels = read_labels(table[arguments.label])
    texts = table.loc[labels.index, arguments.text]
    training, validation, y, y_val = train_test_split(
        texts, labels.to_numpy(), test_size=0.2, stratify=labels, random_state=0
    )
    x, x_val = tf_idf(training, validation)
    held_out = Batches(x_val, y_val)
    print(f"{len(y)} rows to train on, {len(y_val)} to validate on, {x.shape[1]} features")

    keras.utils.set_random_seed(0)
    model = build_model(x.shape[1])
    callbacks = [
        keras.callbacks.ModelCheckpoint(arguments.checkpoint, "val_f1", save_best_only=True),
        keras.callbacks.LambdaCallback(on_epoch_end=show),
    ]
    options = {"epochs": arguments.epochs, "callbacks": callbacks, "verbose": 0}
    if arguments.scikeras:
        from scikeras.wrappers import KerasClassifier

        # An estimator takes arrays, so here the training rows are dense all at once.
        estimator = KerasClassifier(model, batch_size=BATCH_SIZE, **options)
        estimator.fit(x.toarray(), y, validation_data=held_out)
    else:
        model.fit(Batches(x, y), validation_data=held_out, **options)

    best = keras.models.load_model(arguments.checkpoint)
    predicted = best.predict(held_out, verbose=0) > 0.5
    print(f"\nValidation F1 of {arguments.checkpoint}")
    print(f"  evaluate       {best.evaluate(held_out, verbose=0, return_dict=True)['f1']:.6f}")
    print(f"  scikit-learn   {f1_score(y_val, predicted):.6f}")


if __name__ == "__main__":
    main()
