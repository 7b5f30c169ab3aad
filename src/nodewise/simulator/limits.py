"""Prints the cluster's limits as `scontrol` and `sacctmgr` do."""

from nodewise.simulator.hardware import CLUSTER_NAME, NODE_TYPES, Cluster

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
