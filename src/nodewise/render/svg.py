"""Draws charts as SVG, as far as the renderer can."""

from nodewise.domain.chart import Chart
from nodewise.domain.result import Result
from nodewise.render import native
from nodewise.render.charts import chart_spec
from nodewise.render.renderer import Renderer, RendererError, RendererLostError

CHART_RENDERER = Renderer("chart", patience_s=60)
# In pixels, and in the letters that fit before a label is shortened.
_WIDE_LETTER, _LONGEST_LABEL = 7, 40
# In pixels: room for labels to grow into.
_LABEL_GAP, _LEGEND_GAP = 4, 28
# In a picture under this width, a legend's line would be cut off.
_NARROW = 400


def chart_svg(result: Result, chart: Chart, *, width: int = 560, titled: bool = True) -> str:
    """Returns a chart as SVG, or raises `RendererError`."""
    spec = chart_spec(result, chart, width=width, titled=titled)
    # A picture is laid out here and shown in its reader's font, which may be wider.
    side = spec["layer"][0]["encoding"]["y"]
    if side["type"] == "nominal":
        longest = max(map(len, side["scale"]["domain"]), default=0)
        side["axis"]["minExtent"] = _WIDE_LETTER * min(longest + 1, _LONGEST_LABEL)
    bottom = spec["layer"][0]["encoding"]["x"]
    if bottom["type"] == "nominal":
        bottom["axis"].setdefault("labelSeparation", _LABEL_GAP)
    for layer in spec["layer"]:
        if legend := layer.get("encoding", {}).get("color", {}).get("legend"):
            legend |= {"columns": 3} if width < _NARROW else {"columnPadding": _LEGEND_GAP}
    return CHART_RENDERER.run(native.svg, spec)


class ChartDrawer:
    """Draws one document's charts. It stops once the renderer is lost, so it waits only once."""

    def __init__(self) -> None:
        self.failure: RendererError | None = None

    def svg(self, result: Result, chart: Chart, width: int, *, titled: bool) -> str | None:
        """Returns a chart, or None if it cannot be drawn."""
        if isinstance(self.failure, RendererLostError):
            return None
        try:
            return chart_svg(result, chart, width=width, titled=titled)
        except RendererError as error:
            self.failure = error
            return None

    @property
    def notes(self) -> list[str]:
        """What to tell whoever asked for the document."""
        return [f"Tables stand in for charts. {self.failure}"] if self.failure else []
