"""How close generated sequences are to their references, as token ids or as text."""

import functools
import math
import types
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal

import numpy as np

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import (
    CALLABLE,
    FLAG,
    argument,
    either,
    integer,
    list_of,
    one_of,
    refusal,
)
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.notices import explain_nan
from keras_metrics_ext.core.references import HoldsCode
from keras_metrics_ext.core.registry import alias, register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.core.types import Argument
from keras_metrics_ext.inputs.batch import Batch, require_host
from keras_metrics_ext.inputs.shapes import as_float, share
from keras_metrics_ext.intervals.estimates import FROM_ZERO, UNIT_RANGE
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView
from keras_metrics_ext.text.overlaps import edit_distances, gram_counts, shared_grams
from keras_metrics_ext.text.readers import TokenReader
from keras_metrics_ext.text.scripts import is_unspaced, words_in
from keras_metrics_ext.text.strings import Texts, texts_in
from keras_metrics_ext.text.tokens import Tokens


class TokenMetric(HoldsCode, DataMetric):
    _unit = "example"
    _limits = UNIT_RANGE
    _shapes = (
        "`y_true` is `(sequences, positions)` token ids, padded with `ignore_class`. `y_pred` is "
        "ids too, of any length, or `(sequences, positions, tokens)` scores. Or both are lists of "
        "strings. A score on sub-word ids is not comparable with a published one: pass strings, or "
        "`detokenize`."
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
    )
    special_ids: Argument[Iterable[int] | None, tuple[int, ...] | None] = argument(
        list_of(integer(), "a list of token ids", may_be_empty=True),
        "Ids that are not text, such as a start token, to drop from both sides. If `end_id` is "
        "among them, it ends nothing at the first position.",
        default=None,
    )
    teacher_forced: bool | None = argument(
        FLAG,
        "Whether the model was fed the labels, so that what it predicts past a label's end is left "
        "out. If None, it counts, and there is no value where that looks wrong.",
        default=None,
    )

    detokenize: Callable[[np.ndarray], Any] | None = argument(
        CALLABLE,
        "`detokenize(ids)` gives one sequence's text from its ids, padding removed. The score is "
        "then that of the text.",
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.teacher_forced and self.ctc_blank is not None:
            raise refusal("teacher_forced", "left out for a CTC head", self.teacher_forced)

    def _calls_python(self, training: bool) -> bool:
        return self.detokenize is not None

    def terms(self, true: Tokens, predicted: Tokens) -> list[Tensor]:
        """Return the terms to sum, each as `(sequences, 1)`."""
        raise NotImplementedError

    def text_terms(self, references: list[str], text: str) -> list[float]:
        """Compute the same terms for one example of text, with the field's own tool."""
        raise NotImplementedError

    def _texts(self, side: Texts | Tokens) -> list[list[str]]:
        if isinstance(side, Texts):
            return side.items
        if self.detokenize is None:
            raise ValueError(
                f"`{self.name}` got text on one side and token ids on the other. Pass "
                "`detokenize=`, a function from one sequence's ids to its text."
            )
        with on_host(False):
            texts = [self.detokenize(np.array(ids[:size])) for ids, size in zip(*side, strict=True)]
        arrays = (text.numpy() if hasattr(text, "numpy") else text for text in texts)
        found = texts_in([np.asarray(text, object).tolist() for text in arrays], "detokenize")
        if texts and not (found and all(len(item) == 1 for item in found.items)):
            raise ValueError(f"`detokenize` must return one string. Received: {texts[0]!r:.80}")
        return found.items if found else []

    def _terms(self, batch: Batch) -> Terms:
        sides = batch.y_true, batch.y_pred
        tensors = [x for side in sides if isinstance(side, Tokens) for x in side]
        if len(tensors) == 4 and self.detokenize is None:
            return Terms(self.terms(*sides))
        require_host("`detokenize`")
        shape = batch.reducer.shape[0], len(self.text_terms([""], ""))

        def of_arrays(live: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
            rows = np.flatnonzero(live)
            each = iter(x[rows] for x in arrays)
            references, guesses = (
                self._texts(Tokens(next(each), next(each)))
                if isinstance(side, Tokens)
                else [side.items[row] for row in rows]
                for side in sides
            )
            terms = np.zeros((len(live), shape[1]))
            for row, own, (text,) in zip(rows, references, guesses, strict=True):
                terms[row] = self.text_terms(own, text)
            return terms

        terms = backend.call_host(of_arrays, [batch.reducer.live_examples(), *tensors], shape)
        return Terms([terms[:, column : column + 1] for column in range(shape[1])])

    def declare(self) -> tuple[Statistic, ...]:
        reader = reader_for(
            self,
            TokenReader,
            self.ctc_blank,
            self.end_id,
            self.pad_id,
            self.special_ids,
            self.teacher_forced,
        )
        return (SumStatistic.of(self, reader, self._terms),)


class _SplitsAtSpaces(TokenMetric):
    """A metric that has no value for text with no spaces between its words."""

    # How to score such text.
    _for_unspaced: ClassVar[str]

    @property
    def _needs_spaces(self) -> bool:
        raise NotImplementedError

    def _vote(self, references: list[str]) -> float:
        """Return the last of `text_terms`, a vote that is above 0 if the text has no spaces."""
        return 1.0 if self._needs_spaces and is_unspaced(references[0]) else -1.0

    def _terms(self, batch: Batch) -> Terms:
        terms = super()._terms(batch)
        is_of_ids = isinstance(batch.y_true, Tokens) and isinstance(batch.y_pred, Tokens)
        if is_of_ids and self.detokenize is None:
            return Terms([*terms.values, ops.zeros_like(terms.values[0])])
        return terms

    def _value(self, *views: Any) -> Tensor:
        *totals, votes = views[0].totals
        return ops.where(votes[..., 0] > 0, NAN, self.formula(views[0]._replace(totals=totals)))

    def _review(self, results: list[Result], state_view: StateView) -> None:
        if np.any(state_view.view(self._statistics[0]).totals[-1] > 0):
            message = f"NaN in `{self.name}`: the text has no spaces between its words."
            explain_nan(self, "unspaced", f"{message} {self._for_unspaced}")
        super()._review(results, state_view)


class ErrorRate(_SplitsAtSpaces):
    """All substitutions, deletions and insertions over all reference tokens, as in jiwer.

    On words or their ids it is the word error rate, and on characters the character error rate.
    If every reference is empty, it is the number of insertions.

    >>> y_true, y_pred = [[1, 2, 3, 4, 5, 6]], [[1, 2, 3, 4, 6]]
    >>> metric = ErrorRate()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.167

    References:
        Levenshtein (1966), Binary codes capable of correcting deletions, insertions, and reversals.
    """

    key = "error_rate"
    _pools_before_its_formula = True
    _limits = FROM_ZERO
    direction = "min"
    _for_unspaced = "Use `cer`, or split the words first."

    _: KW_ONLY
    unit: Literal["word", "character"] = argument(
        one_of("word", "character"),
        "What text is split into. On ids it changes nothing.",
        default="word",
    )

    @property
    def _needs_spaces(self) -> bool:
        return self.unit == "word"

    def text_terms(self, references: list[str], text: str) -> list[float]:
        if len(references) > 1:
            raise ValueError(
                f"`{self.name}` takes one reference for each example. If these are words, join "
                f"them. Received: {references!r:.80}"
            )
        jiwer = extra("jiwer")
        align = jiwer.process_words if self.unit == "word" else jiwer.process_characters
        found = align(references, [text])
        edits = found.substitutions + found.deletions + found.insertions
        return [edits, len(found.references[0]), self._vote(references)]

    def terms(self, true: Tokens, predicted: Tokens) -> list[Tensor]:
        return [edit_distances(true, predicted, 1), gram_counts(true, 1)]

    def formula(self, sums: Sums) -> Tensor:
        edits, tokens = sums.totals
        return ops.where(sums.weight > 0, edits / ops.where(tokens > 0, tokens, 1.0), NAN)[..., 0]


@functools.cache
def _sacrebleu(tokenizer: str, max_order: int) -> Any:
    # Smoothing would change the counts that it reports.
    options = {"tokenize": tokenizer, "max_ngram_order": max_order, "smooth_method": "none"}
    return extra("sacrebleu").BLEU(**options)


class BLEU(_SplitsAtSpaces):
    """The corpus BLEU score from 0 to 1, as sacreBLEU gives it, divided by 100.

    It is the geometric mean of the n-gram precisions, times exp(1 - reference length / length) if
    that is below 1. An order with no match is smoothed as in sacreBLEU. A label that is text may be
    a list of references.

    >>> y_true, y_pred = [[1, 2, 3, 4, 5, 6]], [[1, 2, 3, 4, 6]]
    >>> metric = BLEU()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.579

    References:
        Papineni et al. (2002), BLEU: a method for automatic evaluation of machine translation.
        Post (2018), A call for clarity in reporting BLEU scores.
    """

    key = "bleu"
    _pools_before_its_formula = True
    _for_unspaced = 'Pass `tokenizer="zh"` for Chinese, and `tokenizer="char"` for other scripts.'

    max_order: int = argument(integer(1, 16), "The longest n-grams.", default=4)
    _: KW_ONLY
    tokenizer: Literal["13a", "intl", "zh", "char", "none"] | None = argument(
        one_of("13a", "intl", "zh", "char", "none"),
        "Which of sacreBLEU's tokenizers splits text; by default 13a, for text with spaces.",
        default=None,
    )

    @property
    def _needs_spaces(self) -> bool:
        return self.tokenizer is None

    def text_terms(self, references: list[str], text: str) -> list[float]:
        scorer = _sacrebleu(self.tokenizer or "13a", self.max_order)
        found = scorer.corpus_score([text], [[reference] for reference in references])
        return [found.ref_len, *found.counts, *found.totals, self._vote(references)]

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
        one_of("f1", "precision", "recall"),
        "Which of F1, precision and recall to compute for each pair.",
        default="f1",
    )
    tokenizer: Literal["unicode", "ascii"] | Callable[[str], Iterable[str]] = argument(
        either(one_of("unicode", "ascii"), CALLABLE),
        'What splits text. "ascii" is rouge-score\'s, which drops all other letters. '
        '"unicode" keeps them, and takes unspaced scripts by character. Or a function from a text '
        "to its words.",
        default="unicode",
    )

    def text_terms(self, references: list[str], text: str) -> list[float]:
        """Compute one text's terms. Of several references, the one with the best F1 counts."""
        split: Any = words_in if self.tokenizer == "unicode" else self.tokenizer
        # Given None, rouge-score uses its own tokenizer.
        tokenizer = (
            None if split == "ascii" else types.SimpleNamespace(tokenize=lambda x: list(split(x)))
        )
        kind = f"rouge{getattr(self, 'n', 'L')}"
        scorer = extra("rouge_score.rouge_scorer").RougeScorer([kind], tokenizer=tokenizer)
        found = scorer.score_multi(references, text)[kind]
        return [getattr(found, "fmeasure" if self.measure == "f1" else self.measure)]

    def scored(self, shared: Tensor, true: Tensor, predicted: Tensor) -> list[Tensor]:
        wholes = {"f1": (true + predicted) / 2, "precision": predicted, "recall": true}
        return [share(shared, wholes[self.measure])]

    def formula(self, sums: Sums) -> Tensor:
        return sums.mean[..., 0]


class RougeN(_Rouge):
    """The mean over pairs of 2 shared n-grams / (true + predicted n-grams), as in rouge-score.

    >>> y_true, y_pred = [[1, 2, 3, 4, 5, 6]], [[1, 2, 3, 4, 6]]
    >>> metric = RougeN()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667

    References:
        Lin (2004), ROUGE: a package for automatic evaluation of summaries. Its ROUGE-N is
        `measure="recall"`.
    """

    key = "rouge_n"

    n: int = argument(integer(1, 16), "The length of the n-grams.", default=2)

    def terms(self, true: Tokens, predicted: Tokens) -> list[Tensor]:
        shared = shared_grams(true, predicted, self.n)[-1]
        return self.scored(shared, gram_counts(true, self.n), gram_counts(predicted, self.n))


class RougeL(_Rouge):
    """The mean over pairs of 2 longest common subsequence / (both lengths), as in rouge-score.

    >>> y_true, y_pred = [[1, 2, 3, 4, 5, 6]], [[1, 2, 3, 4, 6]]
    >>> metric = RougeL()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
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
wer = alias(ErrorRate, "wer", example='>>> float(wer(["the cat sat down"], ["the cat sat"]))\n0.25')
cer = alias(ErrorRate, "cer", example='>>> float(cer(["cats"], ["cuts"]))\n0.25', unit="character")
bleu = register(BLEU)
rouge_n = register(RougeN)
rouge_l = register(RougeL)
