"""A step's graph, traced as if a GPU were there, held against TensorFlow's table of kernels."""

import functools
from unittest import mock

import tensorflow as tf
from tensorflow.python.framework import kernels

from tests.support.accelerators import BRANCH, FLOAT64, HOST, run_step

# TensorFlow keeps int32 in the host's memory for many operations, even on a GPU.
INT32 = "int32 on the host"
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_LOOPS = ("While", "StatelessWhile")
_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv", "DepthwiseConv")
_SHAPES = ("Shape", "ShapeN", "Size", "Rank")


def as_on_an_accelerator():
    return mock.patch("keras_metrics_ext.backend.on_tensorflow._has_gpu", lambda: True)


@functools.cache
def _gpu_kernels(name):
    found = kernels.get_registered_kernels_for_op(name).kernel
    return [kernel for kernel in found if kernel.device_type in ("GPU", "DEFAULT")]


def _kernel_for(op):
    def fits(constraint):
        given = op.node_def.attr[constraint.name]
        return {*(given.list.type or [given.type])} <= {*constraint.allowed_values.list.type}

    return next((k for k in _gpu_kernels(op.type) if all(map(fits, k.constraint))), None)


def _inputs_on_the_host(op):
    if (kernel := _kernel_for(op)) is None:
        return list(op.inputs)
    names = []
    for argument in op.op_def.input_arg:
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        count = len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else count
        names += [argument.name] * count
    return [x for x, name in zip(op.inputs, names, strict=True) if name in kernel.host_memory_arg]


def _stalls_in(graph, data):
    """`data` has the names of the tensors that hold a batch or the state, rather than sizes."""
    for op in graph.get_operations():
        if op.type in _SHAPES or not any(x.name in data for x in op.inputs):
            continue
        data |= {x.name for x in op.outputs}
        if op.type in _LOOPS:
            # A loop's condition is a count, so only its body matters.
            body = graph._get_function(op.get_attr("body").name).graph
            pairs = zip(body.inputs, op.inputs, strict=False)
            yield from _stalls_in(body, {inner.name for inner, x in pairs if x.name in data})
        elif op.type in _BRANCHES:
            yield BRANCH
        elif op.type.startswith(_PRODUCTS) and op.outputs[0].dtype == tf.float64:
            yield FLOAT64
        else:
            for x in _inputs_on_the_host(op):
                if x.name in data and x.dtype != tf.resource:
                    is_int32 = tf.int32 in {x.dtype, *(y.dtype for y in op.outputs)}
                    yield INT32 if is_int32 and not x.dtype.is_floating else f"{HOST} in {op.type}"


def stalls(metric, y_true, y_pred, x):
    batch = tf.nest.map_structure(tf.constant, (y_true, y_pred, x))
    with as_on_an_accelerator():
        if hasattr(metric, "build"):  # Or it would be traced twice.
            metric.build(y_true.shape, y_pred.shape, x=x)
        step = tf.function(functools.partial(run_step, metric), autograph=False)
        graph = step.get_concrete_function(*batch).graph
    return set(_stalls_in(graph, {x.name for x in graph.inputs}))
