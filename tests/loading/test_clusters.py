"""Records stored without a cluster's name take one only on strong evidence."""

import pytest

from nodewise import NodewiseError
from support.records import job, load

USED = [job(number, nodes=[f"g{number}"]) for number in (1, 2, 3)]


def clusters(workspace, table="jobs"):
    return [row["cluster"] for row in workspace.sql(f"FROM {table} ORDER BY cluster").rows]


def inventory(*names):
    return [{"node": name} for name in names]


def test_an_inventory_with_nearly_all_their_nodes_names_the_jobs(workspace):
    load(workspace, jobs=USED)
    load(workspace, nodes=inventory("g1", "g2", "g3", "g4"), cluster="hpc")
    assert clusters(workspace) == ["hpc"] * 3


def test_one_shared_node_names_nothing_but_the_same_jobs_do_later(workspace):
    load(workspace, jobs=USED)
    apart = load(workspace, nodes=inventory("g1", "h2", "h3"), cluster="hpc")
    assert clusters(workspace) == ["default"] * 3
    assert "load its jobs again with --cluster hpc" in apart.notes[0]
    load(workspace, jobs=USED[:1], cluster="hpc")
    assert clusters(workspace) == ["hpc"] * 3


def test_one_chance_agreement_among_many_ids_is_no_evidence(workspace):
    load(workspace, jobs=[{"job_id": str(n), "elapsed_s": 3600.0 * n} for n in (1, 2, 3)])
    load(workspace, jobs=USED, cluster="hpc")
    assert clusters(workspace) == ["default"] * 3 + ["hpc"] * 3


def test_only_its_own_nodes_join_a_simulated_cluster_unasked(workspace):
    load(workspace, jobs=USED, cluster="simulated")
    for real in ({"jobs": [job(9, nodes=["g1"])]}, {"nodes": inventory("n1")}):
        with pytest.raises(NodewiseError, match=r"is simulated.*--workspace"):
            load(workspace, **real)
    load(workspace, nodes=inventory("g1", "g2", "g3"))
    assert clusters(workspace) + clusters(workspace, "nodes") == ["simulated"] * 6
