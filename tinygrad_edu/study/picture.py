"""draw(loss): a picture of the graph."""

import os
from pathlib import Path

from ..core.engine import topological_order
from ..core.hints import GradientError
from ..core.tensor import Tensor
from . import markup
from .names import callers_variables
from .record import Record, check_tensor
from .scene import check_size, compose
from .text import count


def draw(loss: Tensor, path: str | os.PathLike[str] | None = None) -> "Picture":
    """Draw the graph behind `loss`, and save it if `path` names a .svg, .png or .dot file.

    No `.grad` changes. A result that is not a scalar is drawn without gradients.

    >>> x = Tensor(3.0, requires_grad=True, name="x")
    >>> "loss = x * x" in draw(x * x).svg
    True
    """
    check_tensor(loss)
    check_size(len(topological_order(loss)))  # before any time is spent on it
    if not loss.requires_grad:
        raise GradientError(
            "this tensor has no graph to draw. Compute it outside no_grad(), from a tensor with "
            "requires_grad=True."
        )
    record = Record(loss, callers_variables())
    if loss.size == 1:
        record.watch_backward()
    picture = Picture(record)
    if path is not None:
        picture.save(path)
    return picture


class Picture:
    """A drawn graph. Jupyter shows it; elsewhere, `save` it."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._scene = compose(record)

    @property
    def svg(self) -> str:
        return markup.svg(self._scene)

    @property
    def dot(self) -> str:
        return markup.dot(self._scene)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture in the format that the file's ending names."""
        match Path(path).suffix.lower():
            case ".svg":
                content = self.svg.encode()
            case ".dot" | ".gv":
                content = self.dot.encode()
            case ".png":
                from .raster import png  # matplotlib is slow to load

                content = png(self._record)
            case _:
                raise ValueError(f"the name must end in .svg, .png or .dot, not {str(path)!r}")
        Path(path).write_bytes(content)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return (
            f"<picture of {count(len(self._scene.boxes), 'value')}; .save('graph.svg') writes it>"
        )
