"""A report as one HTML file that needs nothing else, or as PDF."""

from importlib.resources import files

from markupsafe import Markup

from nodewise.domain.errors import require_choice
from nodewise.domain.result import SIMULATED_NOTE
from nodewise.render import native
from nodewise.render.html import bill_html, chart_table_html, inline_chart, table_html, templates
from nodewise.render.renderer import Renderer, RendererError
from nodewise.render.svg import ChartDrawer
from nodewise.reports.document import Report

FORMATS = ("html", "pdf")
PDF_RENDERER = Renderer("PDF", patience_s=180)


class Encoder:
    """Writes one command's reports, and `notes` why any lacks charts.

    Make it first, as it refuses a format whose libraries are missing.
    """

    def __init__(self, format: str) -> None:
        self._is_pdf = require_choice("report format", format, FORMATS) == "pdf"
        self.notes: list[str] = []
        if self._is_pdf:
            PDF_RENDERER.run(native.require_pdf)

    def encode(self, report: Report) -> bytes:
        """Returns the file's content."""
        drawer = ChartDrawer()
        html = _html(report, drawer, for_screens=not self._is_pdf)
        self.notes = self.notes or drawer.notes
        if not self._is_pdf:
            return html.encode()
        try:
            return PDF_RENDERER.run(native.pdf, html)
        except RendererError as error:
            raise RendererError(f"{error} An HTML report does not need it.") from None


def _html(report: Report, drawer: ChartDrawer, *, for_screens: bool) -> str:
    style = (files(__package__) / "templates" / "report.css").read_text(encoding="utf-8")
    page = templates(__package__).get_template("report.html")
    return page.render(
        report=report,
        style=Markup(style),
        simulated_note=SIMULATED_NOTE,
        table_html=table_html,
        bill_html=bill_html,
        for_screens=for_screens,
        chart_table_html=chart_table_html,
        inline_chart=inline_chart,
        drawer=drawer,
    )
