"""Classes as words, categories and named columns, and options that are given once."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import assert_close

pytestmark = [pytest.mark.any_backend, pytest.mark.filterwarnings("error::UserWarning")]
LABELS, SCORES = DATA["binary"]
CLASSES, ROWS = DATA["multiclass"]
NAMES = ["pear", "fig", "apple", "lime"]
WORDS = np.array(NAMES)[CLASSES]
# The alphabet would take "well" for the positive.
HEALTH = np.array(["well", "ill"])[LABELS]
RECALL = sk.recall_score(LABELS, SCORES > 0.5)


@pytest.mark.parametrize("hold", [list, np.array, pd.Series, pd.Categorical, pd.DataFrame])
def test_the_columns_name_the_classes(hold):
    frame = pd.DataFrame(ROWS, columns=NAMES)
    found = kme.evaluate(["log_loss", kme.F1Score(average=None)], hold(WORDS), frame)
    assert list(found)[1:] == [f"f1/{name}" for name in NAMES]
    assert_close(
        found, [sk.log_loss(CLASSES, ROWS), *sk.f1_score(CLASSES, ROWS.argmax(1), average=None)]
    )


def test_the_positive_class_is_never_the_alphabets():
    for y_true, y_pred, options in (
        (HEALTH, SCORES, {"class_names": ["well", "ill"]}),
        (HEALTH, np.where(SCORES > 0.5, "ill", "well"), {"class_names": ["well", "ill"]}),
        (pd.Categorical(HEALTH, ["well", "ill"]), SCORES, {}),
        (HEALTH, pd.DataFrame({"ill": SCORES[:, 0]}), {}),
        (HEALTH, pd.DataFrame({"well": 1 - SCORES[:, 0] + 1e-6, "ill": SCORES[:, 0]}), {}),
    ):
        assert_close(kme.evaluate("recall", y_true, y_pred, **options), [RECALL])
    assert_close(kme.evaluate(kme.Recall(class_names=["well", "ill"]), HEALTH, SCORES), [RECALL])
    for y_pred in (SCORES, HEALTH):
        with pytest.raises(ValueError, match="order is unknown.*`class_names="):
            kme.evaluate("recall", HEALTH, y_pred)
    with pytest.warns(UserWarning, match="just the alphabet's"):
        kme.evaluate("recall", pd.Categorical(HEALTH), SCORES)
    with pytest.raises(ValueError, match="named 'well', but the positive class is 'ill'"):
        kme.evaluate(
            "recall", HEALTH, pd.DataFrame({"well": SCORES[:, 0]}), class_names=["well", "ill"]
        )
    with pytest.raises(ValueError, match=r"not among the classes.*\['ill'\]"):
        kme.evaluate("recall", HEALTH, SCORES, class_names=["well", "sick"])


def test_predicted_words_need_no_order_where_it_changes_nothing():
    guesses = np.array(NAMES)[ROWS.argmax(1)]
    expected = [sk.f1_score(WORDS, guesses, average="macro"), sk.matthews_corrcoef(WORDS, guesses)]
    assert_close(
        kme.evaluate(["macro_f1", "mcc"], WORDS, pd.Series(guesses, dtype="category")), expected
    )
    assert_close(kme.compare("mcc", WORDS, guesses, WORDS).a, expected[1])
    with pytest.raises(ValueError, match="order is unknown"):
        kme.evaluate("qwk", WORDS, guesses)


def test_columns_line_up_by_name_and_old_keys_are_still_found():
    y_true, y_pred = (pd.DataFrame(x, columns=NAMES) for x in DATA["multilabel"])
    expected = sk.f1_score(y_true, y_pred > 0.5, average=None)
    metric = kme.F1Score(average=None, task="multilabel")
    found = kme.evaluate(metric, y_true, y_pred[sorted(NAMES)])
    assert_close([found["f1/fig"], found["f1/1"]], expected[[1, 1]])
    assert_close(kme.compare(metric, y_true, y_pred, y_pred, key="f1/1").a, expected[1])
    assert_close(
        kme.evaluate("mae", y_true, y_pred[sorted(NAMES)]), [sk.mean_absolute_error(y_true, y_pred)]
    )
    numbered = pd.DataFrame(ROWS[:, ::-1], columns=[4, 3, 2, 1])
    assert_close(kme.evaluate("log_loss", CLASSES + 1, numbered), [sk.log_loss(CLASSES, ROWS)])


def test_an_option_is_given_once():
    logits = special.logit(SCORES)
    expected = [RECALL, sk.brier_score_loss(LABELS, SCORES)]
    assert_close(kme.evaluate(["recall", "brier"], LABELS, logits, from_logits=True), expected)
    assert_close(kme.compare("brier", LABELS, logits, -logits, from_logits=True).a, expected[1])
    page = kme.report(HEALTH, logits, ["brier"], from_logits=True, class_names=["well", "ill"])
    assert_close(page.to_dict()["values"]["model"]["brier"]["value"], expected[1])
    with pytest.raises(ValueError, match="Did you mean `from_logits`"):
        kme.evaluate("recall", LABELS, logits, from_logit=True)
