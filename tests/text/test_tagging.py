"""Tagging."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqscore.encoding import get_encoding

import keras_metrics_ext as kme
from tests.support.data import DATA, TAGS
from tests.support.helpers import (
    assert_close,
    feed,
    with_mask,
)
from tests.support.other_references import conll_counts


@pytest.mark.parametrize(
    ("predicted", "found"),
    [("B I E", 1), ("B I I", 0), ("I I E", 0), ("B E S", 2), ("S I E", 1), ("B B E", 1)],
)
def test_strict_entities_must_be_well_formed(predicted, found):
    tags = ["O", "B-X", "I-X", "E-X", "S-X"]
    metric = feed(
        kme.EntityF1(tags, strict=True),
        np.array([[1, 2, 3]]),
        np.array([[tags.index(f"{t}-X") for t in predicted.split()]]),
    )
    row = kme.classification_report(metric).classes[0]
    assert (row.precision, row.recall) == ((1, 1) if predicted == "B I E" else (0, 0))
    same = [[tags.index(f"{t}-X") for t in predicted.split()]]
    assert (
        kme.classification_report(feed(kme.EntityF1(tags, strict=True), *np.array([same, same])))
        .classes[0]
        .support
        == found
    )


def test_special_tokens_and_bmes():
    tags = ["O", "B-X", "I-X", "[CLS]", "[SEP]"]
    assert_close(kme.entity_precision([[3, 1, 2, 0, 4]], [[3, 1, 2, 1, 0]], tags=tags), 0.5)
    assert_close(
        kme.entity_precision(
            [[1, 2, 3, 4]], [[1, 2, 3, 1]], tags=["O", "B-X", "M-X", "E-X", "S-X"]
        ),
        1,
    )


BIOES = ("O", *(f"{prefix}-{kind}" for kind in ("LOC", "PER") for prefix in "BIES"))


ENTITY_METRICS = (kme.entity_precision, kme.entity_recall, kme.entity_f1)


def assert_scores(y_true, y_pred, cells, **options):
    tp, fp, fn = cells.reshape(3, -1).sum(1)
    expected = [tp / max(whole, 1e-9) for whole in (tp + fp, tp + fn, tp + (fp + fn) / 2)]
    assert_close([float(f(y_true, y_pred, **options)) for f in ENTITY_METRICS], expected)


@given(st.integers(0, 2**16))
def test_ill_formed_tags_with_sub_word_pieces_between_them(seed):
    rng = np.random.default_rng(seed)
    y_true = rng.integers(0, 5, (4, 9))
    y_pred = np.where(rng.random((4, 9)) < 0.8, y_true, rng.integers(0, 5, (4, 9)))
    words = rng.random((4, 9)) < 0.7
    words[:, 0] = True
    sentences = (
        [[TAGS[i] for i in row[k]] for row, k in zip(ids, words, strict=True)]
        for ids in (y_true, y_pred)
    )
    cells = conll_counts(*sentences)
    assert_scores(
        np.where(words, y_true, -100), np.eye(5)[y_pred], cells, tags=TAGS, ignore_class=-100
    )
    assert_scores(y_true, with_mask(y_pred.astype("float32"), words), cells, tags=TAGS)


def test_bioes():
    iob, bioes = get_encoding("BIO"), get_encoding("BIOES")

    def converted(row):
        mentions = iob.decode_labels(iob.repair_labels([TAGS[i] for i in row], "conlleval"))
        return bioes.encode_mentions(mentions, len(row))

    sentences = [
        [converted(row) for row in ids] for ids in (DATA["tags"][0], DATA["tags"][1].argmax(-1))
    ]
    ids = [[[BIOES.index(tag) for tag in row] for row in side] for side in sentences]
    assert_scores(*ids, conll_counts(*sentences, encoding="BIOES"), tags=BIOES)


@pytest.mark.parametrize(
    ("predicted", "cells"),
    [
        # The CoNLL scorer starts a chunk at any tag that cannot continue one.
        ("I-PER E-PER O", (1, 0, 0)),
        ("B-PER I-PER O", (1, 0, 0)),
        ("E-PER E-PER O", (0, 2, 1)),
        ("S-PER I-PER O", (0, 2, 1)),
        ("B-PER E-PER I-PER", (1, 1, 0)),
        ("B-PER E-LOC O", (0, 2, 1)),
    ],
)
def test_ill_formed_bioes(predicted, cells):
    y_true, y_pred = (
        [[BIOES.index(tag) for tag in tags.split()]] for tags in ("B-PER E-PER O", predicted)
    )
    assert_scores(y_true, y_pred, np.array(cells), tags=BIOES)


def test_entity_keys_are_types_and_spans_end_with_their_sentence():
    result = kme.EntityF1(TAGS, average=None)([[0, 3], [4, 1]], [[0, 3], [3, 0]])
    assert {key: float(value) for key, value in result.items()} == {
        "entity_f1/LOC": 0,
        "entity_f1/PER": 1,
    }


def test_sequence_accuracy_skips_padding_and_empty_sequences():
    y_true = [[1, 2, -1], [1, 2, 0], [-1, -1, -1]]
    assert_close(kme.sequence_accuracy(y_true, np.eye(3)[[[1, 2, 2]] * 3], ignore_class=-1), 0.5)


@pytest.mark.parametrize("tags", [["O", "PERSON"], None])
def test_wrong_tags(tags):
    with pytest.raises(ValueError, match="Received: tags="):
        kme.EntityF1(tags=tags)


def test_rows_with_no_positions_are_no_sequences():
    with pytest.raises(ValueError, match=r"positions.*y_true.shape=\(4,\)"):
        kme.sequence_accuracy(np.zeros(4), np.zeros((4, 3)))
