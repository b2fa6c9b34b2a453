"""Reads TensorBoard's event files back."""

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray


def read_events(folder, plugin):
    """The arrays that one of TensorBoard's tabs would show, by tag and step."""
    events = EventAccumulator(str(folder), tensor_size_guidance={plugin: 0}).Reload()
    return {
        tag: {event.step: make_ndarray(event.tensor_proto) for event in events.Tensors(tag)}
        for tag in events.Tags()["tensors"]
        if events.SummaryMetadata(tag).plugin_data.plugin_name == plugin
    }


def read_scalars(folder):
    return {
        tag: [float(x) for x in steps.values()]
        for tag, steps in read_events(folder, "scalars").items()
    }
