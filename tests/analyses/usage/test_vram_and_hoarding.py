import math

import pytest

from nodewise import Selection
from nodewise.serving.served import ServedWorkspace
from support.records import at, job

GIB = 2**30
SIZE = {"gpus": 4.0, "cpus": 40.0, "mem_bytes": 400 * GIB}
NODES = [
    {"node": "big", "gpu_model": "a100", "gpu_mem_bytes": 80 * GIB, "partitions": ["big"], **SIZE},
    {"node": "mid", "gpu_model": "l40s", **SIZE},
    {"node": "small", "gpu_model": "t4", **SIZE},
]


def by_name(table):
    return {next(iter(row.values())): row for row in table.rows}


@pytest.fixture(scope="module")
def memory(loaded):
    def ran(job_id, user, used, hours=1, **columns):
        peak = None if used is None else int(used * GIB)
        columns = {"nodes": ["big"], "partition_name": "big", "account": "g1", **columns}
        return job(job_id, hours=hours, user_name=user, gpu_mem_peak_bytes=peak, **columns)

    return loaded(
        '[efficiency]\nmin_jobs = 2\nexempt_accounts = ["root"]\nexempt_qos = ["updates"]\n'
        'exempt_partitions = ["building"]\n[prices]\ngpu_models = { t4 = 0.5 }',
        nodes=NODES,
        jobs=[
            ran(1, "ua", 8, hours=3),
            ran(2, "ua", 40),
            ran(3, "ua", None, hours=5),
            ran(4, "ub", 0, hours=2),
            ran(5, "ub", 15, account="g2"),
            ran(6, "uc", 72),
            ran(7, "uc", 4, state="OUT_OF_MEMORY"),
            ran(8, "ud", 60),
            ran(9, "ud", 60),
            ran(10, "once", 0, nodes=["small"], partition_name="any", hours=4),
            ran(11, "ua", 0, hours=9 / 60),
            ran(12, "ua", 0, account="root"),
            ran(13, "ua", 0, qos="updates"),
            ran(14, "ua", 0, partition_name="building"),
        ],
    )


@pytest.fixture(scope="module")
def vram(memory):
    return memory.vram()


def test_means_are_weighted_by_vram_hours_over_measured_jobs(vram):
    users = by_name(vram.table())
    assert list(users) == ["ua", "ub", "uc", "ud"]
    assert (users["ua"]["jobs"], users["ua"]["ranked_gpu_jobs"]) == (7, 3)
    assert users["ua"]["allocated_vram_efficiency"] == pytest.approx((0.1 * 3 + 0.5) / 4)
    assert users["ua"]["used_vram_gib"] == pytest.approx(16)
    assert users["ua"]["allocated_vram_score"] == pytest.approx(
        240 * math.log(0.1) + 80 * math.log(0.5)
    )
    assert users["ua"]["vram_coverage"] == pytest.approx(4 / 9)
    assert users["ua"]["vram_band"] == "low"


def test_the_ranking_is_by_unused_vram_and_agrees_with_the_figures_beside_it(vram):
    users = [row for row in vram.table().rows if row["measured_jobs"]]
    assert by_name(vram.table())["ua"]["unused_vram_gib_hours"] == pytest.approx(240 * 0.9 + 40)
    for row in users:
        unused = row["measured_vram_gib_hours"] * (1 - row["allocated_vram_efficiency"])
        assert row["unused_vram_gib_hours"] == pytest.approx(unused)
    for rows in (users, vram.table("jobs").rows):
        amounts = [row["unused_vram_gib_hours"] for row in rows]
        assert amounts == sorted(amounts, reverse=True)
    assert sum(amounts) == pytest.approx(vram.figures["unused_vram_gib_hours"])


def test_a_job_counts_for_its_own_account(memory):
    accounts = by_name(memory.vram(by="account").table())
    assert {name: row["ranked_gpu_jobs"] for name, row in accounts.items()} == {"g1": 9, "g2": 1}


def test_rankings_say_what_they_skip_and_the_ledger_skips_nothing(memory, vram):
    skipped = "1 job under 10 minutes, 3 jobs exempted, 1 user with under 2 jobs"
    assert any(skipped in note for note in vram.notes)
    assert memory.waste().figures["jobs"] == 14


@pytest.mark.slow
@pytest.mark.parametrize("question", ["efficiency", "vram", "hoarding"])
def test_jobs_and_gpu_hours_are_the_ledgers_and_the_ranked_ones_have_other_names(memory, question):
    result, ledger = getattr(memory, question)(by="account"), memory.waste(by="account")
    for key in ("jobs", "gpu_hours"):
        assert result.figures[key] == pytest.approx(ledger.figures[key])
        assert by_name(result.table())["g1"][key] == pytest.approx(
            by_name(ledger.table())["g1"][key]
        )
    assert result.figures["ranked_gpu_hours"] == pytest.approx(20)


def test_jobs_that_used_none_are_ranked_by_vram_hours(vram):
    listed = [(row["job_id"], row["vram_gib_hours"]) for row in vram.table("no_vram_jobs").rows]
    assert listed == [("4", 160), ("10", 64)]
    assert vram.figures["no_vram_gpu_hours"] == pytest.approx(6)
    unused = {row["job_id"]: row["unused_vram_gib_hours"] for row in vram.table("jobs").rows}
    assert (unused["4"], unused["10"], "3" in unused) == (160, 64, False)


def test_bands_and_the_share_of_hours_below_each_efficiency(vram):
    hours = {name: row["gpu_hours"] for name, row in by_name(vram.table("bands")).items()}
    assert hours == pytest.approx(
        {"none used": 6, "very low": 1, "low": 4, "good": 1, "excellent": 3, "unmeasured": 5}
    )
    below = by_name(vram.table("hours_below"))
    shares = [below[step]["allocated_gpu_hours_share"] for step in (0, 0.1, 0.15, 0.75, 1)]
    assert shares == pytest.approx([0, 7 / 15, 10 / 15, 12 / 15, 1])


def test_a_job_fits_the_smallest_owned_gpu_with_a_margin(vram):
    fits = {row["job_id"]: row["smaller_gpu"] for row in vram.table("fitting_jobs").rows}
    # 15 GiB and a tenth more is too much for a t4, and job 7 died before its peak.
    assert fits == {"1": "t4 (16 GiB)", "2": "l40s (48 GiB)", "5": "l40s (48 GiB)"}
    assert vram.figures["fitting_gpu_hours"] == pytest.approx(5)
    assert [row["saving_cost"] for row in vram.table("smaller_gpus").rows] == pytest.approx([6, 0])


def test_a_model_of_doubtful_size_is_smaller_only_if_both_sizes_are(loaded):
    workspace = loaded(
        jobs=[
            job(model, gpu_model=model, gpu_mem_peak_bytes=GIB) for model in ("p100", "t4", "a40")
        ]
    )
    rows = workspace.vram().table("fitting_jobs").rows
    assert [(row["job_id"], row["smaller_gpu"]) for row in rows] == [("a40", "p100 (12 GiB)")]


def test_a_user_is_compared_with_unnamed_peers(memory):
    rows = by_name(memory.vram(Selection(user="ua")).table("peers"))
    assert list(rows) == ["ua", "Median in the account", "Median of all users"]
    assert rows["ua"]["peers_below_share"] == pytest.approx(1 / 3)
    assert rows["Median of all users"]["allocated_vram_efficiency"] == pytest.approx(
        (0.9 + 0.05) / 2
    )


def test_a_part_of_the_users_is_not_called_all_users(memory):
    accounts = [row["account"] for row in memory.sql("SELECT DISTINCT account FROM jobs").rows]
    lead = ServedWorkspace(memory.path).limited_to("ua", list(filter(None, accounts)))
    assert list(by_name(lead.vram(user="ua").table("peers"))) == ["ua", "Median in the account"]


@pytest.fixture(scope="module")
def hoards(loaded):
    def held(job_id, user, start, hours, gpus, cpus, ram, *nodes, **columns):
        return job(job_id, start, hours, user_name=user, gpus=float(gpus), cpus=float(cpus),
                   mem_bytes=ram * GIB, nodes=list(nodes), **columns)  # fmt: skip

    return loaded(
        "[efficiency]\nmin_jobs = 1\n[prices]\ngpu_models = { t4 = 0.5 }",
        nodes=NODES,
        jobs=[
            held(1, "ram", 0, 10, 1, 10, 300, "big", mem_peak_bytes=30 * GIB),
            # It needs little RAM, and so takes up two of the three free GPUs for four hours.
            held(2, "lean", 2, 4, 2, 4, 20, "big"),
            held(3, "cores", 20, 3, 2, 80, 400, "big", "mid"),
            held(4, "no-gpu", 0, 2, 0, 20, 10, "small"),
            held(5, "fair", 0, 9, 3, 30, 300, "mid"),
            held(6, "unlisted", 0, 9, 1, 99, 999, "other"),
        ],
    )


def test_stranded_hours_by_user(hoards):
    result = hoards.hoarding()
    users = by_name(result.table())
    assert {name: row["stranded_gpu_hours"] for name, row in users.items()} == pytest.approx(
        {"ram": 20, "cores": 18, "no-gpu": 4, "fair": 0, "lean": 0, "unlisted": None}
    )
    assert (users["cores"]["ram_hoarding"], users["cores"]["core_hoarding"]) == pytest.approx(
        (0.25, 0.75)
    )
    assert users["ram"]["hoarded_ram_efficiency"] == pytest.approx(0.1)
    assert list(by_name(result.table("ram_hoarders"))) == ["ram", "cores", "no-gpu"]
    assert list(by_name(result.table("core_hoarders"))) == ["cores", "no-gpu"]
    assert result.figures["stranded_cost"] == pytest.approx(38 * 2.5 + 4 * 0.5)


def test_stranded_gpus_that_another_job_took_up_were_not_left_unallocated(hoards):
    def per_node(selection):
        rows = by_name(hoards.hoarding(selection).table("nodes"))
        columns = ("stranded_gpu_hours", "unallocated_stranded_gpu_hours")
        return {name: [row[column] for column in columns] for name, row in rows.items()}

    assert per_node(None) == {
        "big": pytest.approx([29, 25]),
        "mid": pytest.approx([9, 9]),
        "small": pytest.approx([4, 4]),
    }
    assert per_node(Selection(user="ram", until=at(4))) == {"big": pytest.approx([8, 6])}
    assert per_node(Selection(node="mid")) == {"mid": pytest.approx([9, 9])}


def test_stranded_gpus_and_a_smaller_gpu_have_their_nodes_rates(loaded):
    held = job(1, cpus=40.0, mem_bytes=GIB, nodes=["big"], partition_name="big")
    rates = "[[prices.rates]]\ngpu_hour = 1\n[[prices.rates]]\npartition = 'big'\ngpu_hour = 7"
    site = loaded(rates, nodes=NODES, jobs=[held | {"gpu_mem_peak_bytes": GIB}])
    assert site.hoarding().figures["stranded_cost"] == pytest.approx(3 * 7)
    table = site.vram().table("smaller_gpus")
    assert table.rows[0]["saving_cost"] == pytest.approx(7 - 1)
    assert "saving_cost" in (table.shown or table.columns)


def test_stranded_hours_on_nodes_of_two_models_have_their_mean_price(loaded):
    held = job(1, gpus=2.0, cpus=80.0, mem_bytes=GIB, nodes=["big", "small"])
    result = loaded("[prices]\ngpu_models = { t4 = 0.5 }", nodes=NODES, jobs=[held]).hoarding()
    assert result.figures["stranded_cost"] == pytest.approx(6 * (2.5 + 0.5) / 2)
    assert result.table("jobs").rows[0]["stranded_cost"] == result.figures["stranded_cost"]


def test_hoarding_names_the_source_that_it_lacks(loaded):
    result = loaded(jobs=[job(1, nodes=["big"])]).hoarding()
    assert result.figures["stranded_gpu_hours"] is None
    assert "scontrol show node" in result.summary[0]
