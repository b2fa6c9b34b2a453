"""Similarities of embeddings, each as a plain product of two prepared matrices."""

from typing import Literal, TypeAlias

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.arguments import one_of

Similarity: TypeAlias = Literal["dot", "cosine", "euclidean"]
SIMILARITY = one_of("dot", "cosine", "euclidean")
ABOUT_SIMILARITY = 'How close two embeddings are: "dot", "cosine" or "euclidean".'


def _squared_lengths(vectors: Tensor) -> Tensor:
    return ops.sum(vectors * vectors, axis=-1, keepdims=True)


def as_factor(vectors: Tensor, similarity: str, origin: Tensor, is_query: bool) -> Tensor:
    """Transform `(..., width)` embeddings so that dot products rank items by this similarity.

    Distances are taken from an `origin` among the items, so that little cancels.
    """
    if similarity == "cosine":
        lengths = ops.sqrt(_squared_lengths(vectors))
        return vectors / ops.where(lengths == 0, 1.0, lengths)
    if similarity == "dot":
        return vectors
    vectors = vectors - origin
    last = ops.ones_like(vectors[..., :1]) if is_query else -0.5 * _squared_lengths(vectors)
    return ops.concatenate([vectors, last], axis=-1)
