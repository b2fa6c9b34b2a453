"""Pictures that are drawn again after each epoch, and a renderer that reuses what stays the same.

Most of matplotlib's time goes into making axes, laying them out and drawing their ticks and labels.
So a picture is split into a frame, which has those, and the data that fills it.
"""

import collections
import io
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.drawing.figures import drawing, keep_text_literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 100
# A frame takes about 2 MiB. The one that has been unused the longest is dropped first.
_MOST_FRAMES = 32


class Picture(NamedTuple):
    """A picture whose data has been computed, and which has not been drawn yet.

    Attributes:
        size: The width and height in inches.
        frame: `frame(figure, *labels)` adds the axes, with their titles and ticks.
        labels: Everything that the frame depends on.
        fill: `fill(*axes)` draws the data, in explicit colours. It changes no label.
    """

    size: tuple[float, float]
    frame: Callable[..., None]
    labels: tuple[Hashable, ...]
    fill: Callable[..., None]

    def figure(self, showable: bool = False) -> "Figure":
        """Draw the picture in a new figure."""
        with drawing(*self.size, showable=showable) as figure:
            self.frame(figure, *self.labels)
            self.fill(*figure.axes)
        return figure


class _Frame:
    """A figure with a picture's frame, and the pixels of that frame."""

    def __init__(self, picture: Picture) -> None:
        with drawing(*picture.size, showable=False) as figure:
            picture.frame(figure, *picture.labels)
        figure.set_dpi(_DOTS_PER_INCH)
        self.figure: Any = figure
        self.canvas = extra("matplotlib.backends.backend_agg").FigureCanvasAgg(figure)
        self.own = {artist for axes in figure.axes for artist in axes.get_children()}
        self.background = self.limits = self.tick_widths = None

    def _draw_background(self, foreground: list[Any]) -> None:
        ticks = (axes.yaxis for axes in self.figure.axes)
        labels = (axis.get_major_formatter().format_ticks(axis.get_ticklocs()) for axis in ticks)
        widths: Any = [max(map(len, own), default=0) for own in labels]
        self.figure.set_layout_engine("none" if widths == self.tick_widths else "constrained")
        self.tick_widths = widths
        for artist in foreground:
            artist.set_visible(False)
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(self.figure.bbox)
        for artist in foreground:
            artist.set_visible(True)

    def pixels(self, fill: Callable[..., None]) -> np.ndarray:
        """Draw the data over the frame, and remove it again."""
        every = self.figure.axes
        fill(*every)
        data = [a for axes in every for a in axes.get_children() if a not in self.own]
        for artist in data:
            keep_text_literal(artist)
        # Data may reach the border of its axes, which lies above it.
        filled = {artist.axes for artist in data}
        foreground = data + [s for axes in filled for s in axes.spines.values() if s.get_visible()]
        limits: Any = [(axes.get_xlim(), axes.get_ylim()) for axes in every]
        if limits != self.limits:
            self._draw_background(foreground)
            self.limits = limits
        self.canvas.restore_region(self.background)
        for artist in sorted(foreground, key=lambda artist: artist.get_zorder()):
            self.figure.draw_artist(artist)
        for artist in data:
            artist.remove()
        for axes in filled:
            axes.containers.clear()
            axes.relim()
        return np.asarray(self.canvas.buffer_rgba())


class Renderer:
    """Turns pictures into PNG files, and draws each frame only once."""

    def __init__(self) -> None:
        self._frames: collections.OrderedDict[Any, _Frame] = collections.OrderedDict()

    def png(self, picture: Picture) -> tuple[int, int, bytes]:
        """Return the picture's width, height and file."""
        key = picture[:3]
        frame = self._frames.pop(key, None) or _Frame(picture)
        image = extra("PIL.Image").fromarray(frame.pixels(picture.fill))
        self._frames[key] = frame
        if len(self._frames) > _MOST_FRAMES:
            self._frames.popitem(last=False)
        image.save(file := io.BytesIO(), "png", compress_level=1)
        return image.width, image.height, file.getvalue()
