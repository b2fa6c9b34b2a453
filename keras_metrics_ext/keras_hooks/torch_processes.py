"""Under torch, joins our metrics' state across processes once, when an epoch's values are needed.

Keras would sum every variable at every step, so `Metric.variables` does not show it ours there.
"""

from collections.abc import Sequence
from typing import Any

import keras

from keras_metrics_ext.backend.processes import torch_distributed
from keras_metrics_ext.core.joining import join, share_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.state.step import Step, within


def join_torch_processes(metrics: Sequence[Metric]) -> None:
    """Every process calls this at the same point, where Keras waits for all of them too."""
    if not (distributed := torch_distributed()) or not metrics:
        return
    group = None
    if (distribution := keras.distribution.distribution()) is not None:
        # Processes that split the model, and not the data, have all seen the same rows.
        group = distribution.device_mesh.backend_mesh.get_group(distribution.batch_dim_name)
    shares: list[Any] = [None] * distributed.get_world_size(group)
    # Metrics that share a statistic send one snapshot between them.
    with within(Step(None, None, reads={})):
        distributed.all_gather_object(shares, list(map(share_of, metrics)), group)
    for metric, *own in zip(metrics, *shares, strict=True):
        join(metric, own)
