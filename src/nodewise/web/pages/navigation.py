"""The dashboard's pages, under the questions that they answer."""

from dataclasses import dataclass, replace

from nodewise.web.pages.location import Location


@dataclass(frozen=True)
class Destination:
    """A page.

    Attributes:
        label: Its tab.
        route: Its address.
        question: What a viewer must be allowed to ask. The search finds the page by this too.
        words: What else the search finds it by.
        also: Other addresses, or their beginnings, on which its tab is the current one.
    """

    label: str
    route: str
    question: str
    words: str = ""
    also: tuple[str, ...] = ()


@dataclass(frozen=True)
class Section:
    """An entry of the navigation. It leads to its first page, and the others are tabs."""

    label: str
    icon: str
    asks: str
    pages: tuple[Destination, ...]
    current: Destination | None = None


_SECTIONS = (
    Section("Home", "home", "", (Destination("Home", "/", "waste", "overview"),)),
    Section("Usage", "gauge", "Where did the hours go?", (
        Destination("Waste", "/cost", "waste", "cost wasted idle"),
        Destination("Efficiency", "/efficiency", "efficiency", "utilisation utilization gpu cpu"),
        Destination("VRAM", "/efficiency/vram", "vram", "gpu memory"),
        Destination("Hoarding", "/efficiency/hoarding", "hoarding", "stranded"),
        Destination("Queue", "/efficiency/queue", "queue", "waits"),
        Destination("Advice", "/efficiency/advice", "advice", "sbatch", ("/evidence/advice",)),
    )),
    Section("Failures", "pulse", "Why do jobs fail?", (
        Destination("Failures", "/failures", "failures", "failed causes"),
        Destination("Training runs", "/runs", "runs", "goodput", ("/runs/",)),
        Destination("Predictions", "/evidence", "model", "evidence backtest"),
    )),
    Section("Nodes", "fleet", "Which nodes are bad?", (
        Destination("Fleet", "/fleet", "nodes", "map drain", ("/nodes/", "/evidence/nodes")),
        Destination("Compare", "/compare", "node"),
        Destination("Placement", "/placement", "place", "predict", ("/evidence/placement",)),
    )),
    Section("Warnings", "bell", "What needs attention now?", (
        Destination("Warnings", "/warnings", "warnings", "alerts inbox"),
        Destination("Now", "/now", "now", "pending live"),
    )),
    Section("Spending", "cost", "Did acting pay, and what should we buy?", (
        Destination("Statement", "/statement", "statement", "charges bill refunds"),
        Destination("Budgets", "/budgets", "budgets", "allocations"),
        Destination("Savings", "/savings", "savings", "saved"),
        Destination("Capacity", "/capacity", "capacity", "buy demand"),
        Destination("Energy", "/energy", "waste", "carbon power"),
        Destination("Reports", "/reports", "report_bytes", "pdf"),
    )),
    Section("Jobs", "list", "", (
        Destination("Jobs", "/jobs", "jobs", "search", ("/jobs/", "/users/", "/accounts/")),
    )),
)  # fmt: skip


def navigation(page: Location) -> list[Section]:
    """Returns the sections with the pages that the viewer may open, and the current one."""
    sections = []
    for section in _SECTIONS:
        if pages := tuple(to for to in section.pages if page.caller.may_ask(to.question)):
            here = (to for to in pages if page.route == to.route or page.route.startswith(to.also))
            sections.append(replace(section, pages=pages, current=next(here, None)))
    return sections
