"""Under torch, joins our metrics' state across processes once, when an epoch's values are needed.

Keras would sum every variable at every step, so `Metric.variables` does not show it ours there.
"""

import itertools
from collections.abc import Sequence

import keras

from keras_metrics_ext.backend.processes import PATIENCE, other_processes, torch_distributed
from keras_metrics_ext.core.joining import join, shares_of
from keras_metrics_ext.core.metric import Metric

_joins = itertools.count()


def join_torch_processes(metrics: Sequence[Metric]) -> None:
    """Exchange states. Every process calls this where Keras waits for all of them too."""
    distributed = torch_distributed()
    if not (distributed and metrics and (processes := other_processes())):
        return
    ranks = range(processes.count)
    if (distribution := keras.distribution.distribution()) is not None:
        # Processes that split the model, and not the data, have all seen the same rows.
        group = distribution.device_mesh.backend_mesh.get_group(distribution.batch_dim_name)
        ranks = distributed.get_process_group_ranks(group)
    key = f"keras_metrics_ext/epochs/{next(_joins)}"
    by_rank = processes.gather(key, shares_of(metrics), PATIENCE)
    join(metrics, [by_rank[rank] for rank in ranks])
