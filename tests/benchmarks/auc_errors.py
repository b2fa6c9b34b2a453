"""How far binned areas are from scikit-learn's: `python -m tests.benchmarks.auc_errors`."""

import keras
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import SCORE_KINDS, realistic_scores


def _error(metric, y_true, y_pred, exact):
    return f"{abs(float(metric(y_true, y_pred)) - exact):.1e}"


if __name__ == "__main__":
    print('| Scores | ROCAUC | AUC | AveragePrecision | AUC(curve="PR") | Ours, 512 bins |')
    for kind in SCORE_KINDS:
        data = realistic_scores(kind)
        roc, precision = sk.roc_auc_score(*data), sk.average_precision_score(*data)
        errors = [
            *(_error(metric, *data, roc) for metric in (kme.ROCAUC(), keras.metrics.AUC())),
            *(
                _error(m, *data, precision)
                for m in (kme.AveragePrecision(), keras.metrics.AUC(curve="PR"))
            ),
            f"{_error(kme.ROCAUC(num_bins=512), *data, roc)}, "
            f"{_error(kme.AveragePrecision(num_bins=512), *data, precision)}",
        ]
        print(f"| {kind} | {' | '.join(errors)} |")
