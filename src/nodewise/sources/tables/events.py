"""A table with a row for each fault or outage of a node."""

from nodewise.domain.nodes import NODE_EVENTS
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.tables.nodes import NODE_SYNONYMS, is_series, per_node
from nodewise.sources.tables.typed import typed_table
from nodewise.sources.tables.vocabulary import Vocabulary

VOCABULARY = Vocabulary(
    NODE_EVENTS,
    {
        "cluster": "cluster_name",
        "node": f"{NODE_SYNONYMS} nodes",
        "started_at": "start_time start started time_start begin down_at failed_at event_time "
        "occurred_at timestamp time date start_date event_date",
        "ended_at": "end_time end ended time_end up_at resolved_at repaired_at fixed_at end_date",
        "category": "event_type fault_type type kind class event state",
        "reason": "description message cause details comment",
        "xid": "xid_code",
    },
)


def _detect(file: InputFile, options: ReadOptions) -> bool:
    if (layout := VOCABULARY.layout(file, options)) is None:
        return False
    found = VOCABULARY.found_in(layout.names, options)
    names = {options.mapping.get(name, name) for name in layout.names}
    # A table of jobs that lacks its id has nodes, times and a state too, but no reason.
    only_ours = all(VOCABULARY.meaning(name, options) for name in layout.names if name)
    return (
        {"node", "started_at"} <= found
        and bool(found & {"reason", "xid"} or "category" in names or only_ours)
        and not is_series(layout.names, options)
    )


def _read(file: InputFile, intake: Intake) -> None:
    with typed_table(file, intake, VOCABULARY, "started_at") as typed:
        typed.values["node"] = typed.hosts("node") if "node" in typed.texts else "[NULL]"
        typed.read_rest()
        if "xid" in typed.values:
            # An XID is an instant, as the kernel's log gives it.
            start, xid = typed.values["started_at"], typed.values["xid"]
            typed.values.setdefault("ended_at", f"CASE WHEN {xid} NOT NULL THEN {start} END")
            typed.values.setdefault("category", f"CASE WHEN {xid} NOT NULL THEN 'XID' END")
        intake.add("node_events", file, per_node(typed.query()))


SOURCE = Source("node-events", _detect, each_file(_read))
