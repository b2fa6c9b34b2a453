"""A step as XLA gets it, and as XLA compiles it for an H100. The second needs JAX's CUDA plugin."""

import functools
import re
from unittest import mock

import jax
import keras

from tests.support.accelerators import BRANCH, FLOAT64, HOST, run_step

_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  device_memory_size: 84978434048  memory_bandwidth: 3352320000000
}
"""
_SIGNS = {
    HOST: r"python_(cpu|gpu)_callback|is_host_transfer=true",
    BRANCH: r" conditional\(",
    FLOAT64: r"f64\[[^=]* (dot|convolution|custom-call)\(",
}


def as_on_an_accelerator():
    return mock.patch("keras_metrics_ext.backend.on_jax.OnJax.is_on_cpu", lambda self: False)


@functools.cache
def _h100():
    from jax.experimental import topologies

    card = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(card.devices[0])


def _lowered(metrics, y_true, y_pred, x, card=None):
    stateful = [metric for metric in metrics if hasattr(metric, "variables")]
    for metric in stateful:
        metric.build(y_true.shape, y_pred.shape, x=x)
    variables = [variable for metric in stateful for variable in metric.variables]

    def step(state, *batch):
        with keras.StatelessScope(list(zip(variables, state, strict=True))) as scope:
            results = [run_step(metric, *batch) for metric in metrics]
        return [scope.get_current_value(variable) for variable in variables], results

    def described(array):
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        return jax.ShapeDtypeStruct(array.shape, dtype, sharding=card)

    arguments = [variable.value for variable in variables], y_true, y_pred, x
    with as_on_an_accelerator():
        return jax.jit(step, donate_argnums=0).lower(*jax.tree.map(described, arguments))


def stalls_in(hlo):
    return {kind for kind, sign in _SIGNS.items() if re.search(sign, hlo)}


def stalls(metric, y_true, y_pred, x):
    return stalls_in(_lowered([metric], y_true, y_pred, x).as_text("hlo"))


def for_an_h100(metrics, y_true, y_pred, x):
    """The optimized HLO."""
    return _lowered(metrics, y_true, y_pred, x, _h100()).compile().as_text()
