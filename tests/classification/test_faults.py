"""Each kind of bad input here is loud, and its advice works."""

import numpy as np

from keras_metrics_ext.classification.faults import (
    BAD_BINARY_LABEL,
    BAD_CLASS_LABEL,
    BAD_PREDICTED_CLASS,
    LEADING_ZEROS,
    LOOK_LIKE_PROBABILITIES,
    NO_NEGATIVES_LEFT,
    NO_POSITIVES_LEFT,
    NOT_DISTRIBUTION,
    NOT_PROBABILITY,
    SCALED_TWICE,
    TRAILING_ZEROS,
)
from keras_metrics_ext.inputs.conventions import Convention
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

TABLE = np.eye(3)
CUSTOM_LOSS = {"convention": Convention(may_hide_padding=True)}


ROWS = {
    BAD_BINARY_LABEL: row(Given("f1", [0, 255], [0.1, 0.9]), "divide by 255", 1, y_true=[0, 1]),
    BAD_CLASS_LABEL: row(
        Given("accuracy", [0, -100], TABLE[:2]), "`ignore_class=`", 1, ignore_class=-100
    ),
    NOT_DISTRIBUTION: row(
        Given("log_loss", [0], [[0.2, 0.2, 0.2]]), "`from_logits=True`", np.log(3), from_logits=True
    ),
    NOT_PROBABILITY: row(Given("f1", [0, 1], [-2.0, 3]), "`from_logits=True`", 1, from_logits=True),
    BAD_PREDICTED_CLASS: row(
        Given("accuracy", [0, 1], [0, 3], {"num_classes": 3}), "`num_classes=`", 0.5, num_classes=4
    ),
    NO_POSITIVES_LEFT: row(
        Given("accuracy", [0, 1], [0.1, 0.2], {"said": {"loss_weights": [1, 0]}}),
        '`ignore_class="none"`',
        0.5,
        ignore_class="none",
    ),
    NO_NEGATIVES_LEFT: row(
        Given("precision", [0, 1], [0.8, 0.9], {"said": {"loss_weights": [0, 1]}}),
        '`ignore_class="none"`',
        0.5,
        ignore_class="none",
    ),
    SCALED_TWICE: row(
        Given("accuracy", [0, 1 / 255], [0.1, 0.9]), "do not divide", 1, y_true=[0.0, 1.0]
    ),
    TRAILING_ZEROS: row(
        Given("accuracy", [[1, 0]] * 3, [TABLE[[1, 1]]] * 3, {"said": CUSTOM_LOSS}),
        "`ignore_class=0`",
        1,
        ignore_class=0,
    ),
    LEADING_ZEROS: row(
        Given("accuracy", [[0, 1]] * 3, [TABLE[[1, 1]]] * 3, {"said": CUSTOM_LOSS}),
        '`ignore_class="none"`',
        0.5,
        ignore_class="none",
    ),
    LOOK_LIKE_PROBABILITIES: row(
        Given(
            "precision",
            [0, 1] * 16,
            [0.1, 0.9] * 16,
            {"said": {"convention": Convention("logits", may_be_probabilities=True)}},
        ),
        "`from_logits=False`",
        1,
        from_logits=False,
    ),
}


@every_finding_of("classification")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    assert_that_the_advice_works(kind, *ROWS[kind])
