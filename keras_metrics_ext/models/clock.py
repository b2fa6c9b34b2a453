"""Counts the training steps of a `fit`, without asking the model or its device at each."""

from typing import Any

from keras_metrics_ext.keras_hooks.undisturbed import steps_taken, sync_state


class Clock:
    """It goes on from the optimizer's count, or for a new optimizer from `initial_epoch`."""

    def __init__(
        self, model: Any, epoch: int, steps_in_epoch: int | None, every: int | None
    ) -> None:
        self._model = model
        self._stride = model.steps_per_execution
        self._steps_in_epoch = steps_in_epoch
        self._every = every
        self._taken_before = steps_taken(model)
        self._first = self._before_epoch = self._taken_before or epoch * (steps_in_epoch or 0)
        self._in_epoch = 0
        self._periods = self._first // (every or 1)

    @property
    def step(self) -> int:
        most = self._before_epoch + self._in_epoch
        if self._stride == 1:
            return most
        # The last execution of an epoch may stop early, or run past `steps_per_epoch`.
        sync_state(self._model)
        taken = self._first + steps_taken(self._model) - self._taken_before
        if most - self._stride < taken <= most:
            return taken
        # A custom step need not call the model's optimizer once.
        return self._before_epoch + min(self._in_epoch, self._steps_in_epoch or self._in_epoch)

    def begin_epoch(self) -> None:
        self._before_epoch, self._in_epoch = self.step, 0

    def is_due_after(self, batch: int) -> bool:
        """Return whether to score now. `batch` is any of the execution that has just ended."""
        self._in_epoch = max(self._in_epoch, (batch // self._stride + 1) * self._stride)
        if not self._every or (self._before_epoch + self._in_epoch) // self._every == self._periods:
            return False
        before, self._periods = self._periods, self.step // self._every
        return self._periods > before
