"""How close generated sequences are to their references, on token ids."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Literal

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import FLAG, argument, integer, list_of, one_of, refusal
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.registry import alias, register
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import Argument
from keras_metrics_ext.inputs.readers.tokens import TokenReader
from keras_metrics_ext.inputs.shapes import as_float, share
from keras_metrics_ext.inputs.tokens import Tokens
from keras_metrics_ext.statistics.overlaps import edit_distances, gram_counts, shared_grams
from keras_metrics_ext.statistics.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.uncertainty.estimates import FROM_ZERO, UNIT_RANGE


class TokenMetric(DataMetric):
    _is_per_example = True
    _limits = UNIT_RANGE
    _shapes = (
        "`y_true` is `(sequences, positions)` token ids, padded with `ignore_class`. `y_pred` is "
        "ids too, of any length, or `(sequences, positions, tokens)` scores. A score on sub-word "
        "ids is not comparable with a published score on words."
    )

    _: KW_ONLY
    ctc_blank: int | None = argument(
        integer(),
        "Decode a CTC head greedily first: merge repeats, and drop this id.",
        default=None,
    )
    end_id: int | None = argument(
        integer(0), "Cut each sequence before the first of this id.", default=None
    )
    pad_id: int | None = argument(
        integer(),
        "The predictions' own padding. `ignore_class` and -1 pad them too.",
        default=None,
        later=True,
    )
    special_ids: Argument[Iterable[int] | None, tuple[int, ...] | None] = argument(
        list_of(integer(), "a list of token ids"),
        "Ids that are not text, such as a start token, to drop from both sides. If `end_id` is "
        "among them, it ends nothing at the first position.",
        default=None,
        later=True,
    )
    teacher_forced: bool | None = argument(
        FLAG,
        "Whether the model was fed the labels, so that what it predicts past a label's end is left "
        "out. If None, it counts, with a warning where that looks wrong.",
        default=None,
        later=True,
    )

    def check(self) -> None:
        super().check()
        if self.teacher_forced and self.ctc_blank is not None:
            raise refusal("teacher_forced", "left out for a CTC head", self.teacher_forced)

    def terms(self, true: Tokens, predicted: Tokens) -> list[Tensor]:
        """Each is `(sequences, 1)`."""
        raise NotImplementedError

    def declare(self) -> tuple[Statistic, ...]:
        reader = reader_for(
            self,
            TokenReader,
            self.ctc_blank,
            self.end_id,
            self.pad_id,
            self.special_ids or (),
            self.teacher_forced,
        )
        return (SumStatistic.of(self, reader, lambda b: Terms(self.terms(b.y_true, b.y_pred))),)


class ErrorRate(TokenMetric):
    """All substitutions, deletions and insertions over all reference tokens, as in jiwer.

    On word ids it is the word error rate, and on character ids the character error rate. If every
    reference is empty, it is the number of insertions.

    >>> y_true, y_pred = [[1, 2, 3, 4, 5, 6]], [[1, 2, 3, 4, 6]]
    >>> round(float(error_rate(y_true, y_pred)), 3)
    0.167

    References:
        Levenshtein (1966), Binary codes capable of correcting deletions, insertions, and reversals.
    """

    key = "error_rate"
    _limits = FROM_ZERO
    direction = "min"

    def terms(self, true: Tokens, predicted: Tokens) -> list[Tensor]:
        return [edit_distances(true, predicted, 1), gram_counts(true, 1)]

    def formula(self, sums: Sums) -> Tensor:
        edits, tokens = sums.totals
        return ops.where(sums.weight > 0, edits / ops.where(tokens > 0, tokens, 1.0), NAN)[..., 0]


class BLEU(TokenMetric):
    """The corpus BLEU score from 0 to 1, as sacreBLEU gives it with no tokenizer.

    It is the geometric mean of the n-gram precisions, times exp(1 - reference length / length) if
    that is below 1. An order with no match is smoothed as in sacreBLEU.

    >>> y_true, y_pred = [[1, 2, 3, 4, 5, 6]], [[1, 2, 3, 4, 6]]
    >>> round(float(bleu(y_true, y_pred)), 3)
    0.579

    References:
        Papineni et al. (2002), BLEU: a method for automatic evaluation of machine translation.
        Post (2018), A call for clarity in reporting BLEU scores.
    """

    key = "bleu"

    max_order: int = argument(integer(1, 16), "The longest n-grams.", default=4)

    def terms(self, true: Tokens, predicted: Tokens) -> list[Tensor]:
        totals = (gram_counts(predicted, order + 1) for order in range(self.max_order))
        return [gram_counts(true, 1), *shared_grams(true, predicted, self.max_order), *totals]

    def formula(self, sums: Sums) -> Tensor:
        wanted, *counts = sums.totals
        shared, totals = (
            ops.concatenate(x, axis=-1)
            for x in (counts[: self.max_order], counts[self.max_order :])
        )
        halved = ops.exp(-math.log(2) * ops.cumsum(as_float(shared == 0), axis=-1))
        log_precision = ops.mean(ops.log(ops.where(shared > 0, shared, halved) / totals), axis=-1)
        score = ops.exp(log_precision + ops.minimum(1.0 - wanted[..., 0] / totals[..., 0], 0.0))
        score = ops.where((shared[..., 0] > 0) & (totals[..., -1] > 0), score, 0.0)
        return ops.where(sums.weight[..., 0] > 0, score, NAN)


class _Rouge(TokenMetric):
    _: KW_ONLY
    measure: Literal["f1", "precision", "recall"] = argument(
        one_of("f1", "precision", "recall"), "Which to take of each pair.", default="f1"
    )

    def scored(self, shared: Tensor, true: Tensor, predicted: Tensor) -> list[Tensor]:
        wholes = {"f1": (true + predicted) / 2, "precision": predicted, "recall": true}
        return [share(shared, wholes[self.measure])]

    def formula(self, sums: Sums) -> Tensor:
        return sums.mean[..., 0]


class RougeN(_Rouge):
    """The mean over pairs of 2 shared n-grams / (true + predicted n-grams), as in rouge-score.

    >>> y_true, y_pred = [[1, 2, 3, 4, 5, 6]], [[1, 2, 3, 4, 6]]
    >>> round(float(rouge_n(y_true, y_pred)), 3)
    0.667

    References:
        Lin (2004), ROUGE: a package for automatic evaluation of summaries.
    """

    key = "rouge_n"

    n: int = argument(integer(1, 16), "The length of the n-grams.", default=2)

    def terms(self, true: Tokens, predicted: Tokens) -> list[Tensor]:
        shared = shared_grams(true, predicted, self.n)[-1]
        return self.scored(shared, gram_counts(true, self.n), gram_counts(predicted, self.n))


class RougeL(_Rouge):
    """The mean over pairs of 2 longest common subsequence / (both lengths), as in rouge-score.

    >>> y_true, y_pred = [[1, 2, 3, 4, 5, 6]], [[1, 2, 3, 4, 6]]
    >>> round(float(rouge_l(y_true, y_pred)), 3)
    0.909

    References:
        Lin (2004), ROUGE: a package for automatic evaluation of summaries.
    """

    key = "rouge_l"

    def terms(self, true: Tokens, predicted: Tokens) -> list[Tensor]:
        lengths = gram_counts(true, 1), gram_counts(predicted, 1)
        # With no gain in substituting, all that is not edited is common to both.
        return self.scored(
            (lengths[0] + lengths[1] - edit_distances(true, predicted, 2)) / 2, *lengths
        )


error_rate = register(ErrorRate)
wer = alias(ErrorRate, "wer")
cer = alias(ErrorRate, "cer")
bleu = register(BLEU)
rouge_n = register(RougeN)
rouge_l = register(RougeL)
