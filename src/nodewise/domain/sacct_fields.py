"""The one table of sacct's fields, and the dump that the manual asks for."""

from enum import IntEnum


class Use(IntEnum):
    """How far nodewise goes for a field. Each level includes those below it."""

    IGNORED = 0
    READ = 1
    # Slurm before 21.08 lacks SubmitLine, and the others stand in for what 17.11 lacks.
    SYNCED = 2
    DUMPED = 3


_EXTREMES = ("MaxDiskRead", "MaxDiskWrite", "MaxPages", "MaxRSS", "MaxVMSize")
_USAGE = ("Ave", "Max", "MaxNode", "MaxTask", "Min", "MinNode", "MinTask", "Tot")
# The use, the kind of value and the names, in the order of a dump.
_TABLE = (
    (Use.DUMPED, "id", "JobID"),
    (Use.DUMPED, "raw id", "JobIDRaw"),
    (Use.DUMPED, "word", "Cluster User Account Partition QOS"),
    (Use.DUMPED, "state", "State"),
    (Use.DUMPED, "exit code", "ExitCode"),
    (Use.DUMPED, "time", "Submit Eligible Start End"),
    (Use.DUMPED, "duration", "Elapsed Timelimit"),
    (Use.DUMPED, "number", "NNodes NCPUS NTasks"),
    (Use.DUMPED, "hosts", "NodeList"),
    (Use.DUMPED, "number", "ReqMem"),
    (Use.DUMPED, "tres", "ReqTRES AllocTRES"),
    (Use.DUMPED, "features", "Constraints"),
    (Use.DUMPED, "duration", "TotalCPU"),
    (Use.DUMPED, "number", "MaxRSS"),
    (Use.DUMPED, "tres", "TRESUsageInTot TRESUsageInMax TRESUsageOutTot"),
    (Use.DUMPED, "number", "ConsumedEnergyRaw"),
    (Use.DUMPED, "remark", "AdminComment"),
    (Use.DUMPED, "text", "JobName"),
    (Use.SYNCED, "number", "ReqCPUS ReqNodes AveRSS"),
    (Use.SYNCED, "command", "SubmitLine"),
    (Use.READ, "duration", "CPUTime SystemCPU UserCPU"),
    (Use.READ, "list", "AllocGRES ReqGRES"),
    (Use.READ, "number", "AllocCPUS AllocNodes AveDiskRead AveDiskWrite ConsumedEnergy CPUTimeRAW"),
    (Use.READ, "number", "ElapsedRaw MaxDiskRead MaxDiskWrite TimelimitRaw UID"),
    (Use.IGNORED, "duration", "AveCPU MinCPU Planned PlannedCPU Reserved ResvCPU Suspended"),
    (Use.IGNORED, "exit code", "DerivedExitCode"),
    (Use.IGNORED, "line", "Group Reason Reservation ReqReservation"),
    (Use.IGNORED, "list", "Flags Licenses"),
    (Use.IGNORED, "number", "AssocID AveCPUFreq AvePages AveVMSize DBIndex GID MaxPages MaxVMSize"),
    (Use.IGNORED, "number", "MinCPUTask PlannedCPURAW Priority QOSRAW ReservationId Restarts"),
    (Use.IGNORED, "number", "ResvCPURAW SegmentSize WCKeyID"),
    (Use.IGNORED, "number", " ".join(f"{name}Task" for name in _EXTREMES)),
    (Use.IGNORED, "path", "WorkDir"),
    (Use.IGNORED, "remark", "SystemComment Extra Container StdErr StdIn StdOut WCKey"),
    (Use.IGNORED, "text", "Comment"),
    (Use.IGNORED, "tres", " ".join(f"TRESUsageIn{end} TRESUsageOut{end}" for end in _USAGE)),
    (Use.IGNORED, "word", "BlockID FailedNode Layout McsLabel MinCPUNode OriginalSLUID QOSREQ"),
    (Use.IGNORED, "word", "ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin SLUID"),
    (Use.IGNORED, "word", " ".join(f"{name}Node" for name in _EXTREMES)),
)
KINDS = {name: kind for _, kind, names in _TABLE for name in names.split()}


def fields(least: Use) -> tuple[str, ...]:
    """Returns the names of the fields with at least that use."""
    return tuple(name for use, _, names in _TABLE if use >= least for name in names.split())


# sacct escapes nothing, so only a delimiter that no user can foresee keeps their text in its cell.
DUMP_COMMAND = (
    "SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 sacct -a -D -p "
    "--delimiter=\"$(mktemp -u '<XXXXXXXX>')\" -S now-90days "
    f"-o {','.join(fields(Use.DUMPED))} > jobs.txt"
)
