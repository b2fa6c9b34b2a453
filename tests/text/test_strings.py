"""Error rates, BLEU and ROUGE on strings equal jiwer, sacreBLEU and rouge-score."""

import sys

import jiwer
import keras
import numpy as np
import pandas as pd
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import BACKEND, assert_close, echo_model, feed, only_on

TRUE = [
    "The cat sat on the mat.",
    "It's  raining, again!",
    "We sailed at dawn today",
    "",
    "No more tea",
]
OTHER = [
    "A cat was on the mat.",
    "It is raining again.",
    "At dawn we sailed",
    "Oh",
    "The tea is gone",
]
SAID = ["The cat sat on a mat.", "it's raining again!", "We sailed at dawn", "Oh no", ""]
KEYS = ["wer", "cer", "bleu", "rouge_n", "rouge_l"]
WORDS = np.array(["", "the", "cat", "sat", "down", "mat."])
any_backend = pytest.mark.any_backend


def rouge(kind, references, texts):
    scorer = RougeScorer([kind])
    pairs = zip(zip(*references, strict=True), texts, strict=True)
    return np.mean([scorer.score_multi(own, text)[kind].fmeasure for own, text in pairs])


def expected(true, said):
    bleu = sacrebleu.corpus_bleu(said, [true]).score / 100
    rouges = (rouge(kind, [true], said) for kind in ("rouge2", "rougeL"))
    return [jiwer.wer(true, said), jiwer.cer(true, said), bleu, *rouges]


def as_bytes(texts):
    return np.array([text.encode() for text in texts], object)


@any_backend
@pytest.mark.parametrize(
    "hold",
    [
        list,
        np.array,
        pd.Series,
        as_bytes,
        pytest.param(keras.ops.convert_to_tensor, marks=only_on("tensorflow")),
    ],
)
def test_strings(hold):
    assert_close(kme.evaluate(KEYS, hold(TRUE), hold(SAID)), expected(TRUE, SAID))
    metric = feed(kme.Collection(KEYS), hold(TRUE), hold(SAID), batch_size=2)
    assert_close(metric.result(), expected(TRUE, SAID))


@any_backend
def test_several_references():
    references = [[a, b] for a, b in zip(TRUE, OTHER, strict=True)]
    found = kme.evaluate(["bleu", "rouge_l"], references, SAID)
    bleu = sacrebleu.corpus_bleu(SAID, [TRUE, OTHER]).score / 100
    assert_close(found, [bleu, rouge("rougeL", [TRUE, OTHER], SAID)])
    fewer = sacrebleu.corpus_bleu(SAID, [TRUE, [None, *OTHER[1:]]]).score / 100
    assert_close(kme.bleu([TRUE[0], *references[1:]], SAID), fewer)


@any_backend
def test_text_in_the_wrong_form():
    for function, y_true, y_pred, words in (
        (kme.wer, "the cat", "the cat", "one string"),
        (kme.bleu, TRUE, [text.split() or [""] for text in SAID], "join them"),
        (kme.wer, [["the", "cat"]], ["the cat"], "If these are words"),
        (kme.bleu, [TRUE, OTHER], SAID, "Received: 2 and 5"),
        (kme.wer, TRUE[:2], ["a", None], "a string for each example"),
        (kme.wer, TRUE[:1], [[1, 2]], "`detokenize=`"),
    ):
        with pytest.raises(ValueError, match=words):
            function(y_true, y_pred)


@any_backend
def test_a_missing_tool_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jiwer", None)
    with pytest.raises(ImportError, match=r"pip install jiwer"):
        kme.wer(TRUE, SAID)


def detokenize(ids):
    return " ".join(WORDS[ids])


def test_history_holds_the_score_on_text(tmp_path):
    y_true, y_pred = DATA["tokens"]
    true, said = ([detokenize(row[row > 0].astype(int)) for row in ids] for ids in (y_true, y_pred))
    metrics = kme.Collection(KEYS, ignore_class=0, detokenize=detokenize)
    echo_model((8,), [metrics], jit_compile=BACKEND == "jax").save(tmp_path / "model.keras")
    evaluator = kme.Evaluator([kme.Collection(metrics.members)], (y_pred, true))
    model = keras.models.load_model(tmp_path / "model.keras")
    history = model.fit(y_pred, y_true, 48, callbacks=[evaluator], verbose=0).history
    for prefix in ("", "val_"):
        assert_close([history[prefix + key][0] for key in KEYS], expected(true, said))


@any_backend
def test_predictions_comparisons_and_the_page():
    said = {"old": np.array(OTHER * 4), "new": np.array(SAID * 4)}
    data = np.arange(20), TRUE * 4
    found = kme.predictions(
        said, data, predict=lambda own, rows: own[rows], batch_size=6, verbose=0
    )
    assert_close(found.compare("wer").b, jiwer.wer(TRUE, SAID))
    assert_close(found.by_example("wer")["new/wer"][:3], list(map(jiwer.wer, TRUE[:3], SAID[:3])))
    page = found.report()
    assert_close(page.to_dict()["values"]["new"]["bleu"]["value"], expected(TRUE * 4, SAID * 4)[2])
    assert "Oh no" in page.html
