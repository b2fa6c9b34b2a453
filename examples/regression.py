"""Predict how diabetes progresses, and compare History with scikit-learn and SciPy."""

import keras
from scipy import stats
from sklearn import metrics
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import keras_metrics_ext as kme

keras.utils.set_random_seed(0)
x, x_val, y, y_val = train_test_split(*load_diabetes(return_X_y=True), random_state=1)

model = keras.Sequential(
    [
        keras.Input((10,)),
        keras.layers.Dense(1, kernel_initializer="zeros"),
        keras.layers.Rescaling(y.std(), offset=y.mean()),
    ]
)
model.compile(
    keras.optimizers.Adam(0.1), "mse", metrics=[kme.R2Score(), kme.rmse, "pearson", "spearman"]
)
history = model.fit(x, y, validation_data=(x_val, y_val), epochs=15, verbose=0).history

predicted = model.predict(x_val, verbose=0)[:, 0]
references = {
    "r2": metrics.r2_score(y_val, predicted),
    "rmse": metrics.root_mean_squared_error(y_val, predicted),
    "pearson": stats.pearsonr(y_val, predicted).statistic,
    "spearman": stats.spearmanr(y_val, predicted).statistic,
}
print(f"{'':14}{'History':>10}{'reference':>11}")
for key, reference in references.items():
    print(f"val_{key:10}{history[f'val_{key}'][-1]:10.5f}{reference:11.5f}")
