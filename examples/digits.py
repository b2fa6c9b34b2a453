"""Classify ten digits, with F1 for each class, a report and pictures.

Everything goes to logs/digits: two PNG files, and what `tensorboard --logdir logs` shows.
"""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import keras_metrics_ext as kme

LOG_DIR = "logs/digits"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

keras.utils.set_random_seed(0)
images, digits = load_digits(return_X_y=True)
x, x_val, y, y_val = train_test_split(images / 16, digits, stratify=digits, random_state=0)

matrix = kme.ConfusionMatrix(name="accuracy", class_names=NAMES)
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, "softmax")])
model.compile(
    keras.optimizers.Adam(0.003),
    "sparse_categorical_crossentropy",
    metrics=[
        matrix,
        kme.F1Score(average=None, class_names=NAMES),
        kme.Bootstrap(kme.F1Score(average="macro"), seed=0),
        kme.ROCAUC(class_names=NAMES),
        kme.CalibrationError(),
    ],
)
history = model.fit(
    x,
    y,
    validation_data=(x_val, y_val),
    epochs=6,
    callbacks=[keras.callbacks.TensorBoard(LOG_DIR), kme.TensorBoardPlots(LOG_DIR)],
    verbose=0,
)

last = {key: values[-1] for key, values in history.history.items()}
print(f"F1 of 'eight': {last['val_f1/eight']:.3f}")
value, low, high = (last[f"val_macro_f1{end}"] for end in ("", "/low", "/high"))
print(f"Macro F1: {value:.3f} ({low:.3f} to {high:.3f})\n")
# After `fit`, a metric holds the last validation pass.
print(kme.classification_report(matrix))
kme.plot_metric(matrix).savefig(f"{LOG_DIR}/confusion_matrix.png")
kme.plot_history(history).savefig(f"{LOG_DIR}/history.png")
print(f"\nThe pictures are in {LOG_DIR}.")
