"""The report's sections for generated text and tagged sequences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from keras_metrics_ext.classification.page import MANY_CLASSES, ClassesPage
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.drawing.names import ALIAS_TITLES, TITLES
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import PageTask, Sample, are_whole
from keras_metrics_ext.inputs.conventions import ignored_labels
from keras_metrics_ext.text.strings import Texts, texts_in

TITLES.update(rouge_l="ROUGE-L", rouge_n="ROUGE-N")
ALIAS_TITLES.update(cer="Character error rate", wer="Word error rate")


def is_running_text(y_true: Any, y_pred: Any) -> bool:
    """Return whether both are strings, with too many distinct sentences to be classes."""
    try:
        sides = [texts_in(y, "y_true") for y in (y_true, y_pred)]
    except ValueError:
        return False
    if not (sides[0] and sides[1]):
        return False
    labels, guesses = ({item[0] for item in side.items} for side in sides if side)
    sentences = sum(" " in label.strip() for label in labels)
    # Predicted classes are among the labels, and generated sentences seldom are.
    is_generated = 2 * sentences > len(labels) and 2 * len(guesses - labels) > len(guesses)
    has_several = any(len(item) > 1 for item in sides[0].items)
    return is_generated or has_several or 2 * sentences > len(sides[0].items)


def _as_sequence(review: Review, example: np.ndarray) -> str:
    if example.dtype.kind in "SUO":
        return " | ".join(cast(Texts, texts_in([example.tolist()], "y_true")).items[0])
    ids = example.argmax(axis=-1) if example.shape[1:] > (1,) else example.ravel().astype(int)
    if (blank := review.shared.get("ctc_blank")) is not None and example.ndim > 1:
        ids = ids[(np.diff(ids, prepend=-1) != 0) & (ids != blank % example.shape[-1])]
    ignored = ignored_labels(review.shared.get("ignore_class"))
    ids = ids[~np.isin(ids, [-1, *ignored, review.shared.get("pad_id", -1)])]
    detokenize = review.shared.get("detokenize")
    return str(detokenize(ids)) if detokenize else " ".join(map(str, ids))


class _Sequences(PageTask):
    name = "sequences"
    words = "sequence generation"
    turn = 75

    def recognizes_raw(self, y_true: Any, y_pred: Any) -> bool:
        return is_running_text(y_true, y_pred)

    def recognizes(self, sample: Sample) -> bool:
        true, pred = sample.shapes
        differ = len(true) == 2 and len(pred) > 1 and true[1] != pred[1]
        return differ and are_whole(sample.known) and (len(pred) == 3 or are_whole(sample.y_pred))

    def metrics(self, review: Review) -> Sequence[MetricLike]:
        references = texts_in(review.y_true, "y_true")
        if references and any(len(item) > 1 for item in references.items):
            return "bleu", "rouge_l"
        is_text = references or "detokenize" in review.shared
        return "wer" if is_text else "error_rate", "bleu", "rouge_l"

    def describe(self, review: Review, example: Any, model: str | None) -> str | None:
        return _as_sequence(review, example)


def _tags_of(options: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Return the classes' names, if they mark the spans of entities."""
    names = tuple(map(str, options.get("tags") or options.get("class_names") or ()))
    is_tagged = "O" in names and any(name.startswith(("B-", "S-", "I-")) for name in names)
    return names if is_tagged or options.get("tags") else None


def _are_classes_at_positions(sample: Sample) -> bool:
    true, pred = sample.shapes
    return len(pred) == 3 and true == pred[:2] and are_whole(sample.known)


class _Tags(PageTask):
    name = "tags"
    words = "sequence tagging"
    turn = 74

    def recognizes(self, sample: Sample) -> bool:
        return _are_classes_at_positions(sample) and _tags_of(sample.options) is not None

    def settle(self, review: Review) -> None:
        super().settle(review)
        if tags := _tags_of(review.shared):
            review.shared["tags"] = tags
            if tuple(review.shared.get("class_names") or ()) == tags:
                del review.shared["class_names"]  # An entity metric's classes are the types.

    def metrics(self, review: Review) -> Sequence[MetricLike]:
        """Lead with entity F1.

        Most tokens are outside any entity, so token accuracy is always high.
        """
        return "entity_f1", "entity_precision", "entity_recall", "accuracy"

    def without_padding(self, review: Review, truth: Any, guess: Any) -> tuple[Any, Any]:
        if truth.shape[1:] > (1,) or len(truth) != len(guess):
            return truth, guess
        counts = ~np.isin(truth.ravel(), ignored_labels(review.shared.get("ignore_class")))
        return truth[counts], guess[counts]

    def describe(self, review: Review, example: Any, model: str | None) -> str | None:
        ids = example.argmax(axis=-1) if example.shape[1:] > (1,) else example.ravel()
        tags = review.shared.get("tags", ())
        return " ".join(tags[int(i)] for i in ids if 0 <= i < len(tags)) if tags else None


class _LanguageModel(ClassesPage):
    """The report for scores over a vocabulary, which is assumed if there are many classes."""

    name = "language model"
    words = "language modelling"
    turn = 76

    def recognizes(self, sample: Sample) -> bool:
        return _are_classes_at_positions(sample) and sample.y_pred.shape[2] > MANY_CLASSES

    def metrics(self, review: Review) -> Sequence[MetricLike]:
        return "perplexity", "accuracy", "top_k_accuracy"

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        return iter(())
