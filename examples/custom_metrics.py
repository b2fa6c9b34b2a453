"""From "I have a formula" to a metric that is exact for the epoch, in four ways.

The model screens for malignant tumours, where a miss costs ten times a false alarm.
"""

import keras
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import d2_log_loss_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import keras_metrics_ext as kme


# 1. A formula of the four counts, or a ratio of two sums over samples.
@kme.from_counts(direction="min")
def cost(tp, fp, fn, tn):
    return (fp + 10 * fn) / (tp + fp + fn + tn)


@kme.from_ratio(direction="max")
def score_on_malignant(y_true, y_pred):
    return y_true * y_pred, y_true


metrics = [
    cost,
    score_on_malignant,
    kme.BestThreshold(cost),
    # 2. Any function of all labels and predictions.
    kme.EpochMetric(d2_log_loss_score, name="d2", direction="max"),
    # 3. Many metrics from one set of counts.
    kme.Collection([kme.precision, kme.recall, "mcc", "specificity"]),
    # 4. Error bars.
    kme.Bootstrap(kme.f1, seed=0),
]

keras.utils.set_random_seed(0)
features, is_benign = load_breast_cancer(return_X_y=True)
x, x_val, y, y_val = train_test_split(features, 1 - is_benign, random_state=0)
scaler = StandardScaler().fit(x)
x, x_val = scaler.transform(x), scaler.transform(x_val)

model = keras.Sequential([keras.Input((30,)), keras.layers.Dense(1, "sigmoid")])
model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=metrics)
history = model.fit(x, y, validation_data=(x_val, y_val), epochs=10, verbose=0).history

print(f"{'':22}{'training':>10}{'validation':>12}")
for key in (key for key in history if not key.startswith("val_")):
    print(f"{key:22}{history[key][-1]:10.4f}{history[f'val_{key}'][-1]:12.4f}")

scores = model.predict(x_val, verbose=0)
print("\nValidation d2")
print(f"  in History     {history['val_d2'][-1]:.6f}")
print(f"  scikit-learn   {d2_log_loss_score(y_val, scores):.6f}")
