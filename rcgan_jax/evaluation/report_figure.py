"""A figure in the report."""

import io
from typing import NamedTuple

from matplotlib.figure import Figure


class ReportFigure(NamedTuple):
    title: str
    caption: str
    png: bytes


def render_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
