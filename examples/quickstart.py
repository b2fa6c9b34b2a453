"""Tell handwritten eights from the other digits, and read the true F1 after each epoch.

One image in ten is an eight. The logs go to logs/quickstart: `tensorboard --logdir logs`.
"""

import keras
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

import keras_metrics_ext as kme

BATCH_SIZE = 16

keras.utils.set_random_seed(0)
images, digits = load_digits(return_X_y=True)
x, x_val, y, y_val = train_test_split(images / 16, digits == 8, stratify=digits, random_state=0)

model = keras.Sequential(
    [keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(1, "sigmoid")]
)
model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=[kme.F1Score()])


def show(epoch, logs):
    print(f"epoch {epoch + 1:2}   f1 {logs['f1']:.4f}   val_f1 {logs['val_f1']:.4f}")


history = model.fit(
    x,
    y,
    validation_data=(x_val, y_val),
    batch_size=BATCH_SIZE,
    epochs=10,
    callbacks=[
        keras.callbacks.TensorBoard("logs/quickstart"),
        keras.callbacks.LambdaCallback(on_epoch_end=show),
    ],
    verbose=0,
)

predicted = model.predict(x_val, verbose=0)[:, 0] > 0.5
batches = [slice(start, start + BATCH_SIZE) for start in range(0, len(y_val), BATCH_SIZE)]
per_batch = [f1_score(y_val[rows], predicted[rows], zero_division=0) for rows in batches]
print("\nValidation F1")
print(f"  in History           {history.history['val_f1'][-1]:.6f}")
print(f"  scikit-learn         {f1_score(y_val, predicted):.6f}")
print(f"  averaged per batch   {sum(per_batch) / len(per_batch):.6f}")
