"""Text in any script, and what a list of strings is."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

import keras_metrics_ext as kme
from keras_metrics_ext.text.scripts import words_in
from tests.support.helpers import assert_close

pytestmark = [pytest.mark.any_backend, pytest.mark.filterwarnings("error::UserWarning")]
CHINESE = ["今天天气很好，我们去公园散步。"], ["今天天气不错，我们去公园跑步。"]


@hypothesis.settings(max_examples=200)
@hypothesis.given(strategies.text(strategies.characters(codec="ascii")))
def test_ascii_is_split_as_rouge_score_splits_it(text):
    assert words_in(text) == pytest.importorskip("rouge_score.tokenize").tokenize(text, None)


@pytest.mark.parametrize(
    ("reference", "text", "shared", "lengths"),
    [
        ("Кошка сидит на ковре.", "кошка лежит на ковре", 3, 4 + 4),
        ("bán cá", "bàn cà", 0, 2 + 2),
        ("bán cá", "ba\u0301n cà", 1, 2 + 2),
        ("बिल्ली चटाई पर बैठी है।", "बिल्ली चटाई पर है", 4, 5 + 4),
        ("القطة تجلس على السجادة", "القطة على الطاولة", 2, 4 + 3),
        ("猫坐在垫子上", "猫在GPU上", 3, 6 + 4),
    ],
)
def test_rouge_by_hand(reference, text, shared, lengths):
    found = kme.evaluate([kme.RougeN(1), "rouge_l"], [reference], [text])
    assert list(found.values()) == pytest.approx([2 * shared / lengths] * 2)


def test_rouges_other_tokenizers():
    pair = ["bán cá"], ["bàn cà"]
    scorer = pytest.importorskip("rouge_score.rouge_scorer").RougeScorer(["rougeL"])
    assert (
        kme.rouge_l(*pair, tokenizer="ascii") == scorer.score(*pair[0], *pair[1])["rougeL"].fmeasure
    )
    assert_close(kme.rouge_l(*pair, tokenizer=list), 4 / 6)


@pytest.mark.parametrize("tokenizer", ["13a", "intl", "zh", "char", "none"])
def test_each_of_bleus_tokenizers(tokenizer):
    references = ["It costs $3.50, doesn't it? «Oui», he said to me.", *CHINESE[0]]
    texts = ["It costs $3.50, does it? «Non», he said to me.", *CHINESE[1]]
    peer = pytest.importorskip("sacrebleu").corpus_bleu(texts, [references], tokenize=tokenizer)
    assert_close(kme.bleu(references, texts, tokenizer=tokenizer), peer.score / 100)


def test_text_with_no_spaces_is_refused_and_the_advice_helps():
    for key, advice in (("bleu", 'tokenizer="zh"'), ("wer", "Use `cer`")):
        with pytest.warns(kme.InvalidInputWarning, match=advice):
            assert np.isnan(kme.evaluate(key, *CHINESE)[key])
    assert_close(kme.bleu(CHINESE[0], CHINESE[0], tokenizer="zh"), 1)
    assert_close(kme.cer(*CHINESE), 3 / 15)
    assert_close(kme.wer(["今天 天气 很好"], ["今天 天气 不错"]), 1 / 3)


@pytest.mark.parametrize("key", ["bleu", "rouge_l"])
def test_lists_of_strings_in_another_layout_are_refused(key):
    texts = [
        "the cat sat on the mat",
        "a dog ran over the hill",
        "birds sing in early spring",
        "we all like hot tea",
    ]
    with pytest.raises(ValueError, match="If these are words, join them"):
        kme.evaluate(key, [text.split() for text in texts], texts)
    streams = [texts, [f"{text} today" for text in texts]]
    in_batches = [stream[start : start + 2] for start in (0, 2) for stream in streams]
    for references, count in ((streams, 4), ([s[:2] for s in streams], 2), (in_batches, 4)):
        with pytest.raises(ValueError, match=r"zip\(\*references\)"):
            kme.evaluate(key, references, texts[:count])
    assert kme.evaluate(key, list(zip(*streams, strict=True)), texts)[key] == pytest.approx(1)
    assert kme.evaluate("rouge_l", [["Paris", "paris"]], ["in Paris"])["rouge_l"] == pytest.approx(
        2 / 3
    )
