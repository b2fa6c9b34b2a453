"""Tiny keras-hub tasks with random weights. Each value is that of the task's own `predict`."""

import re
import runpy
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import ROOT, assert_close
from tests.test_docs import blocks

keras_hub = pytest.importorskip("keras_hub", exc_type=ImportError)
hub = keras_hub.models
RNG = np.random.default_rng(0)
WORDS = ["red", "green", "blue", "cat", "dog"]
TEXTS = [" ".join(RNG.choice(WORDS, size)) for size in RNG.integers(2, 6, 24)]
LABELS = np.array(["cat" in text for text in TEXTS], "int32")
IMAGES = RNG.integers(0, 256, (12, 20, 20, 3)).astype("float32")
SIZES = {"num_layers": 1, "num_heads": 1, "hidden_dim": 8, "intermediate_dim": 8}


def bert_parts():
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = hub.DistilBertTokenizer(vocabulary=vocabulary)
    return hub.DistilBertBackbone(len(vocabulary), max_sequence_length=48, **SIZES), tokenizer


def text_classifier():
    backbone, tokenizer = bert_parts()
    return hub.DistilBertTextClassifier(
        backbone, 2, hub.DistilBertTextClassifierPreprocessor(tokenizer, sequence_length=8)
    )


def history_of(task, data, evaluator, **options):
    x, y = data if isinstance(data, tuple) else (data, None)
    options = {"validation_data": data, "callbacks": [evaluator], "verbose": 0} | options
    return {key: x[-1] for key, x in task.fit(x, y, batch_size=8, **options).history.items()}


def test_a_text_classifier(tmp_path):
    task = text_classifier()
    task.compile(metrics=["f1", "roc_auc"])
    evaluator = kme.Evaluator(["f1", "roc_auc"], {"raw": (TEXTS, LABELS)})
    logs = history_of(task, (TEXTS, LABELS), evaluator)
    logits = task.predict(TEXTS, verbose=0)
    margins = logits[:, 1] - logits[:, 0]
    expected = [sk.f1_score(LABELS, margins > 0), sk.roc_auc_score(LABELS, margins)]
    for prefix in ("val_", "val_raw_"):
        assert_close([logs[f"{prefix}f1"], logs[f"{prefix}roc_auc"]], expected)
    found = kme.predictions(task, (TEXTS, LABELS), verbose=0)
    assert_close(list(found.evaluate(["f1", "roc_auc"]).values()), expected)
    worst = np.argmin(np.where(LABELS, margins, -margins))
    page = found.report(["log_loss"], inputs=True, replicates=20)
    assert page.to_dict()["worst"][0]["columns"] == {"input": TEXTS[worst]}

    threshold = kme.Threshold("f1")
    best = threshold.adapt(found.y_true, found.y_pred).after["f1"]
    decisions = keras.ops.convert_to_numpy(threshold(logits))
    assert_close(sk.f1_score(LABELS, decisions), best)

    task.save(tmp_path / "task.keras")
    with pytest.warns(UserWarning, match="compile"):
        loaded = keras.models.load_model(tmp_path / "task.keras")
    with pytest.raises(ValueError, match="not logged. The keys are .*'val_loss'.*compile it again"):
        history_of(loaded, (TEXTS, LABELS), keras.callbacks.EarlyStopping("val_f1"))


def resnet():
    return hub.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[3],
        stackwise_num_filters=[64],
        stackwise_num_blocks=[1],
        stackwise_num_strides=[1],
        block_type="basic_block",
        image_shape=(16, 16, 3),
    )


def test_an_image_classifier():
    converter = keras_hub.layers.ResNetImageConverter(image_size=(16, 16), scale=1 / 255)
    task = hub.ResNetImageClassifier(
        resnet(), 3, hub.ResNetImageClassifierPreprocessor(image_converter=converter)
    )
    task.compile(metrics=["log_loss"])
    data = IMAGES, np.arange(12) % 3
    logs = history_of(task, data, kme.Evaluator(["log_loss"], {"raw": data}))
    expected = sk.log_loss(data[1], special.softmax(task.predict(IMAGES, verbose=0), axis=1))
    found = kme.predictions(task, data, verbose=0)
    values = [
        logs["val_log_loss"],
        logs["val_raw_log_loss"],
        found.evaluate("log_loss")["log_loss"],
    ]
    assert_close(values, [expected] * 3, 1e-4)
    assert 'alt="row ' in found.report(inputs=True, replicates=20).html


def test_a_segmenter():
    encoder = hub.ResNetBackbone(
        **resnet().get_config()
        | {
            "stackwise_num_filters": [64, 8],
            "stackwise_num_blocks": [1, 1],
            "stackwise_num_strides": [1, 2],
        }
    )
    backbone = hub.DeepLabV3Backbone(encoder, "P3", 2, [2], "P2", 4, image_shape=(16, 16, 3))
    converter = keras_hub.layers.DeepLabV3ImageConverter(image_size=(16, 16), scale=1 / 255)
    preprocessor = hub.DeepLabV3ImageSegmenterPreprocessor(image_converter=converter)
    task = hub.DeepLabV3ImageSegmenter(backbone, 3, "softmax", preprocessor)
    task.compile(metrics=["iou"])
    masks = RNG.integers(0, 3, (12, 16, 16))
    data = IMAGES[:, :16, :16], np.eye(3, dtype="float32")[masks]
    logs = history_of(task, data, kme.Evaluator(["iou"], {"raw": data}))
    guesses = task.predict(data[0], verbose=0).argmax(-1)
    expected = sk.jaccard_score(masks.ravel(), guesses.ravel(), average="macro")
    found = kme.predictions(task, data, verbose=0)
    assert_close(
        [logs["val_iou"], logs["val_raw_iou"], found.evaluate("iou")["iou"]], [expected] * 3
    )
    assert found.report(replicates=20).to_dict()["task"] == "masks"


def perplexity_of(task, texts):
    x, y, weights = keras.tree.map_structure(keras.ops.convert_to_numpy, task.preprocessor(texts))
    logs = special.log_softmax(task.predict(texts, verbose=0).astype("float64"), axis=-1)
    own = np.take_along_axis(logs, y[..., None].astype(int), -1)[..., 0]
    return np.exp(-np.average(own, weights=weights))


def assert_perplexity(task):
    task.compile(metrics=["perplexity"])
    logs = history_of(
        task, TEXTS, kme.Evaluator(["perplexity"], {"raw": TEXTS}), validation_data=None
    )
    found = kme.predictions(task, TEXTS, verbose=0)
    values = [
        task.evaluate(TEXTS, verbose=0, return_dict=True)["perplexity"],
        logs["val_raw_perplexity"],
        found.evaluate("perplexity")["perplexity"],
    ]
    assert_close(values, [perplexity_of(task, TEXTS)] * 3, 1e-4)
    page = found.report(inputs=True, replicates=20).to_dict()
    assert page["worst"][0]["columns"]["input"] in TEXTS


def test_a_masked_language_model():
    backbone, tokenizer = bert_parts()
    # Every word is masked, so that no pass draws other masks than the last one.
    rates = {"mask_selection_rate": 1.0, "mask_token_rate": 1.0, "random_token_rate": 0.0}
    preprocessor = hub.DistilBertMaskedLMPreprocessor(
        tokenizer, sequence_length=8, mask_selection_length=6, **rates
    )
    assert_perplexity(hub.DistilBertMaskedLM(backbone, preprocessor))


def test_a_causal_language_model():
    letters = sorted({*"".join(WORDS), "Ġ"})
    vocabulary = {token: i for i, token in enumerate(["!", *letters, "Ġc", "<|endoftext|>"])}
    tokenizer = hub.GPT2Tokenizer(vocabulary=vocabulary, merges=["Ġ c"])
    backbone = hub.GPT2Backbone(len(vocabulary), max_sequence_length=32, **SIZES)
    task = hub.GPT2CausalLM(backbone, hub.GPT2CausalLMPreprocessor(tokenizer, sequence_length=30))
    assert_perplexity(task)

    jiwer = pytest.importorskip("jiwer")
    task.compile(sampler="greedy")
    prompts = [text[:6] for text in TEXTS[:8]]
    found = kme.predictions(
        task, (prompts, TEXTS[:8]), predict=lambda x: task.generate(list(x), 16), verbose=0
    )
    assert_close(found.evaluate("wer")["wer"], jiwer.wer(TEXTS[:8], task.generate(prompts, 16)))


def test_the_example(tmp_path, monkeypatch, capsys):
    text_classifier().save_to_preset(str(tmp_path / "preset"))
    pd.DataFrame({"text": TEXTS * 3, "label": np.tile(LABELS, 3)}).to_csv(tmp_path / "texts.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", "texts.csv", "--preset", "preset", "--epochs", "1"])
    runpy.run_path(str(ROOT / "examples" / "fine_tuning.py"))
    in_history, reference, _ = re.findall(r"[yd n] (\d\.\d{5})$", capsys.readouterr().out, re.M)
    assert in_history == reference and (tmp_path / "report.html").exists()


def test_the_recipe(tmp_path, monkeypatch):
    text_classifier().save_to_preset(str(tmp_path / "preset"))
    monkeypatch.chdir(tmp_path)
    (program,) = blocks(ROOT / "docs" / "recipes" / "fine-tuning.md", "python")
    names = {}
    exec(program.replace("hf://distilbert/distilbert-base-uncased", "preset"), names)
    assert kme.history_table([names["frozen"], names["tuned"]]).val_f1.count() == 2
    assert (tmp_path / "report.html").exists()
