"""Stop training on the worst group's AUC, and see how far the groups are apart.

The picture goes to logs/groups/groups.png.
"""

import os

import keras
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import keras_metrics_ext as kme

GROUPS = ["under 45", "45 to 59", "60 and over"]

keras.utils.set_random_seed(0)
features, progress = load_diabetes(return_X_y=True, scaled=False)
ages, worsened = np.digitize(features[:, 0], [45, 60]), progress > np.median(progress)
features = (features - features.mean(axis=0)) / features.std(axis=0)
rows, val_rows = train_test_split(np.arange(len(ages)), test_size=0.4, random_state=0)
x, x_val = ({"features": features[r], "age": ages[r]} for r in (rows, val_rows))
y, y_val = worsened[rows].astype(int), worsened[val_rows].astype(int)

# The model does not read `age`: it is an input so that the metrics can.
inputs = {"features": keras.Input((10,), name="features"), "age": keras.Input((), name="age")}
model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(inputs["features"]))
auc = kme.Bootstrap(kme.ByGroup(kme.roc_auc, by="age", groups=GROUPS), seed=0)
model.compile(
    keras.optimizers.Adam(0.03),
    "binary_crossentropy",
    metrics=[kme.ValidationOnly(auc), kme.EqualizedOdds("age", GROUPS)],
)
stopping = keras.callbacks.EarlyStopping("val_roc_auc/worst", patience=3, restore_best_weights=True)
model.fit(x, y, validation_data=(x_val, y_val), epochs=15, callbacks=[stopping], verbose=0)

scores = model.predict(x_val, verbose=0)
logs = auc(y_val, scores, x=x_val)
print(f"{'':12} {'ours':>8} {'scikit-learn':>13}   interval")
for index, group in enumerate(GROUPS):
    own = x_val["age"] == index
    value, low, high = (float(logs[f"roc_auc/{group}{end}"]) for end in ("", "/low", "/high"))
    expected = roc_auc_score(y_val[own], scores[own])
    print(f"{group:12} {value:8.5f} {expected:13.5f}   {low:.2f} to {high:.2f}")
print(f"Best val_roc_auc/worst: {stopping.best:.5f}")
os.makedirs("logs/groups", exist_ok=True)
kme.plot_metric(auc).savefig("logs/groups/groups.png")
