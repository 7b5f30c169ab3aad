"""The nodes at the end of the period, and what Slurm prints of them, their outages and limits."""

from dataclasses import dataclass

import numpy as np

from nodewise.simulator.attempts import Attempts
from nodewise.simulator.clock import Period
from nodewise.simulator.faults import Outage
from nodewise.simulator.hardware import (
    CLUSTER_NAME,
    NODE_TYPES,
    RACK_SIZE,
    Cluster,
    NodeType,
    node_name,
)
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.workload import State

_CONFIG = f"""Configuration data as of 2025-01-01T00:00:00
AccountingStorageEnforce = associations,limits,qos
ClusterName             = {CLUSTER_NAME}
DefMemPerCPU            = 4096
EnforcePartLimits       = ANY
JobSubmitPlugins        = all_partitions
MaxArraySize            = 10001
"""
_QOS = """Name|Priority|Flags|GrpTRES|MaxTRES|MaxTRESPerNode|MaxWall|MaxTRESPU|MinTRES
normal|10|DenyOnLimit||gres/gpu=64||||
preempt|0|DenyOnLimit||gres/gpu=64||||
"""


@dataclass(frozen=True)
class Node:
    """A node, its open outage, and what the running jobs hold of it."""

    name: str
    make: NodeType
    outage: Outage | None
    cores: int
    mem_gib: int
    gpus: int


def nodes_at_end(
    cluster: Cluster, outages: list[Outage], attempts: Attempts, kinds: Kinds, period: Period
) -> list[Node]:
    """Return each node as it is at the end of the period."""
    running = attempts[attempts.state == State.RUNNING]
    amounts = np.stack([kinds.cores, kinds.mem_gib, kinds.gpus], axis=1)[running.kind]
    down = {outage.node: outage for outage in outages if outage.end > period.seconds}
    nodes = []
    for node in cluster.nodes.tolist():
        rack, position = divmod(node, RACK_SIZE)
        here = (running.rack == rack) & (running.node_mask >> position & 1 > 0)
        held = amounts[here].sum(axis=0).tolist()
        nodes.append(Node(node_name(node), cluster.type_of(node), down.get(node), *held))
    return nodes


def print_limits(cluster: Cluster) -> str:
    """Return the text of `scontrol show config`, `show partition` and `sacctmgr -P show qos`."""
    partitions = [
        f"""PartitionName={make.partition}
   AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL
   AllocNodes=ALL Default=NO QoS=N/A
   DefaultTime=01:00:00 DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO
   MaxNodes=UNLIMITED MaxTime=3-00:00:00 MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED
   State=UP TotalCPUs={nodes * make.cores} TotalNodes={nodes} SelectTypeParameters=NONE
   DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED
"""
        for make, nodes in zip(NODE_TYPES, cluster.nodes_per_type.tolist(), strict=True)
        if nodes
    ]
    return "\n".join([_CONFIG, *partitions, _QOS])


def print_events(outages: list[Outage], period: Period) -> str:
    """Return the text of `sacctmgr -P show event`."""
    lines = ["Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User"]
    for outage in outages:
        start = _time(period, outage.start)
        end = _time(period, outage.end) if outage.end <= period.seconds else "Unknown"
        fields = (node_name(outage.node), start, end, outage.state, outage.reason)
        lines.append("|".join((CLUSTER_NAME, *fields, "root(0)")))
    return "\n".join(lines) + "\n"


def print_node(node: Node, period: Period) -> str:
    """Return a node's record in `scontrol show node`."""
    name, hardware, outage, booted = node.name, node.make, node.outage, _time(period, 0)
    cores, mem_gib, gpus = node.cores, node.mem_gib, node.gpus
    gres = f"gpu:{hardware.gpu_model}:{hardware.gpus}" if hardware.gpus else "(null)"
    state = "IDLE" if cores == 0 else "ALLOCATED" if cores == hardware.cores else "MIXED"
    if outage:
        state = "DOWN" if outage.state == "DOWN" else f"{state}+DRAIN"
    billing = hardware.cores + 10 * hardware.gpus
    allocated = f"cpu={cores},mem={mem_gib}G{_gpu_tres(hardware, gpus)}" if cores else ""
    lines = [
        f"NodeName={name} Arch=x86_64 CoresPerSocket={hardware.cores // 2} ",
        f"CPUAlloc={cores} CPUEfctv={hardware.cores} CPUTot={hardware.cores} "
        f"CPULoad={cores / 2:.2f}",
        f"AvailableFeatures={hardware.features}",
        f"ActiveFeatures={hardware.features}",
        f"Gres={gres}",
        f"NodeAddr={name} NodeHostName={name} Version=23.11.10",
        f"RealMemory={hardware.mem_gib * 1024} AllocMem={mem_gib * 1024} "
        f"FreeMem={(hardware.mem_gib - mem_gib) * 1024} Sockets=2 Boards=1",
        f"State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
        f"Partitions={hardware.partition} ",
        f"BootTime={booted} SlurmdStartTime={booted}",
        f"CfgTRES=cpu={hardware.cores},mem={hardware.mem_gib}G,billing={billing}"
        + _gpu_tres(hardware, hardware.gpus),
        f"AllocTRES={allocated}",
        "CapWatts=n/a",
        "CurrentWatts=0 AveWatts=0",
    ]
    if outage:
        lines.append(f"Reason={outage.reason} [root@{_time(period, outage.start)}]")
    return "\n   ".join(lines) + "\n\n"


def _gpu_tres(hardware: NodeType, gpus: int) -> str:
    return f",gres/gpu={gpus},gres/gpu:{hardware.gpu_model}={gpus}" if gpus else ""


def _time(period: Period, second: int) -> str:
    return f"{period.instant(second):%Y-%m-%dT%H:%M:%S%z}"
