"""The tables that sinfo prints, which are read as Slurm's other reports of its nodes are."""

import re
from collections.abc import Mapping
from dataclasses import replace

from nodewise.domain.errors import InputError
from nodewise.domain.hosts import MAX_HOSTS, expand
from nodewise.sources.base import InputFile, Intake, ReadOptions
from nodewise.sources.raw import arrow_rows, provided
from nodewise.sources.slurm.nodes.raw_node import COLUMNS, RawNode, inventory_rows
from nodewise.sources.tables.layout import Layout, find_layout
from nodewise.sources.tables.text import text_table

_NODES = ("NODELIST", "HOSTNAMES")
# CORES is those of one socket, and AVAIL_FE a list of features cut to eight letters.
_UNREAD = """ACTIVE_FEATURES ALLOCNODES AVAIL AVAIL_FE COMMENT CORES CPU_LOAD DEFAULTTIME EXTRA
    FREE_MEM GROUPS JOB_SIZE MAX_CPUS_PER_NODE NODES NODES(A/I) NODES(A/I/O/T) NODE_ADDR OVERSUBS
    OVERSUBSCRIBE PORT PREEMPT_MODE PRIO_JOB_FACTOR PRIO_TIER RESERVATION ROOT S:C:T SOCKETS
    THREADS TIMELIMIT TIMESTAMP TMP_DISK USER VERSION"""
_READ = """ALLOCMEM AVAIL_FEATURES CLUSTER CPUS CPUS(A/I/O/T) GRES GRES_USED MEMORY PARTITION REASON
    STATE WEIGHT"""
_HEADINGS = frozenset([*_NODES, *_READ.split(), *_UNREAD.split()])
# sinfo's words for the states that scontrol spells otherwise.
_STATES = {
    "alloc": "allocated", "mix": "mixed", "comp": "completing", "drain": "idle+drain",
    "drained": "idle+drain", "drng": "allocated+drain", "draining": "allocated+drain",
    "failg": "allocated+fail", "failing": "allocated+fail", "futr": "future",
    "maint": "maintenance", "resv": "reserved", "plnd": "planned", "unk": "unknown",
    "boot": "reboot_requested", "pow_dn": "power_down", "pow_up": "powering_up",
}  # fmt: skip
_WHOLE_GRES = re.compile(r"\(null\)|[^()]*(\([^()]*\)[^()]*)*(?<=\))|.*:[0-9]+[KMG]?")


def sinfo_layout(file: InputFile, options: ReadOptions) -> Layout | None:
    """Returns the layout of a table that lists nodes, under none but sinfo's headings."""
    layout = None if options.mapping else find_layout(file, options, _HEADINGS.__contains__)
    names = set(layout.names) - {""} if layout else set()
    return layout if names <= _HEADINGS and names & set(_NODES) else None


def read_sinfo(file: InputFile, intake: Intake, layout: Layout) -> None:
    """Adds a row for each node. sinfo lists it once for each of its partitions."""
    with text_table(file, intake, layout) as table:
        columns = ", ".join(table.columns)
        lines = intake.db.execute(f"SELECT _line, {columns} FROM {table.relation} ORDER BY 1")
        found = lines.fetchall()
    reports: dict[tuple[str | None, str | int], RawNode] = {}
    for line, *cells in found:
        row = dict(zip(layout.names, cells, strict=True))
        report = _report(line, row)
        try:
            nodes = [] if report.problem else expand(report.name)
        except ValueError as error:
            report.problem = str(error)
        if report.problem:
            reports[None, line] = report
            continue
        for node in nodes:
            known = reports.setdefault((report.cluster, node), replace(report, name=node))
            if partition := row.get("PARTITION"):
                known.partitions = sorted({*(known.partitions or ()), partition.rstrip("*")})
        if len(reports) > MAX_HOSTS:
            raise InputError(f"{file.name} lists over {MAX_HOSTS:,} nodes: check line {line}.")
    with provided(intake, arrow_rows(inventory_rows(reports.values()), COLUMNS)) as rows:
        intake.add("nodes", file, f"FROM {rows}")


def _report(line: int, cells: Mapping[str, str | None]) -> RawNode:
    # Where a line stands for nodes that differ, `64+` is only the least of them.
    row = {
        name: cell
        for name, cell in cells.items()
        if cell and not re.fullmatch(r"[0-9]+\+|(?i:n/a)", cell)
    }
    counts = row.get("CPUS(A/I/O/T)", "").split("/")
    name = row.get("NODELIST") or row.get("HOSTNAMES", "")
    # These counts are summed over the line's nodes.
    is_one = not re.search(r"[\[,]", name)
    in_use, total = (counts[0], counts[3]) if is_one and len(counts) == 4 else (None, None)
    state, features, gres = row.get("STATE"), row.get("AVAIL_FEATURES"), row.get("GRES")
    report = RawNode(
        name,
        line,
        cluster=row.get("CLUSTER"),
        cpus=row.get("CPUS", total),
        cpus_allocated=in_use,
        memory_mib=row.get("MEMORY"),
        memory_allocated_mib=row.get("ALLOCMEM") if is_one else None,
        weight=row.get("WEIGHT"),
        gres=gres,
        gres_used=row.get("GRES_USED"),
        state=state and re.sub(r"^\w+", lambda word: _STATES.get(word[0], word[0]), state),
        reason=None if row.get("REASON") == "none" else row.get("REASON"),
        features=[f for f in features.split(",") if f != "(null)"] if features else None,
    )
    if gres and not _WHOLE_GRES.fullmatch(gres):
        report.problem = f"GRES {gres[:60]!r} is cut short: print it without a width, as %G"
    return report
