import re

import pytest

from nodewise import Selection
from nodewise.domain.units import percent
from support.pages import Page
from support.records import job, load

SECTIONS = ["Summary", "Cost", "Comparison with peers", "Trends", "GPU memory and hoarding"]
WITHOUT_PEERS = [title.replace(SECTIONS[2], "Use of what was requested") for title in SECTIONS]


def names_in(page, names):
    return set(re.findall(r"\w+", page.source)) & set(names)


def column(workspace, query):
    return workspace.sql(query).data.column(0).to_pylist()


@pytest.fixture(scope="module")
def cluster(simulated):
    return Page(simulated.report_bytes(full=True))


@pytest.fixture(scope="module")
def worst_user(simulated):
    return simulated.waste().table("breakdown").rows[0]["user_name"]


@pytest.fixture(scope="module")
def personal(simulated, worst_user):
    return Page(simulated.report_bytes(Selection(user=worst_user)))


def test_the_clusters_report_has_every_section_and_the_failure_study(cluster):
    assert cluster.headings == [*WITHOUT_PEERS, "Failure study", "Nodes", "Advice"]
    assert {"Outcomes by kind of job", "End states", "Bursts across users"} <= set(cluster.tables)
    assert "Run time of ML jobs by outcome" in cluster.text
    assert "#SBATCH --time=" in cluster.text
    assert cluster.count("svg") >= 20


def test_its_figures_are_those_of_the_commands(cluster, simulated):
    waste = simulated.waste().figures
    lines = {row[0]: row[2:4] for row in cluster.tables["Where the money went"]}
    assert lines["Wasted"] == [f"{waste['wasted_gpu_hours']:,.0f}", f"${waste['wasted_cost']:,.0f}"]
    assert lines["Total"] == [f"{waste['gpu_hours']:,.0f}", f"${waste['cost']:,.0f}"]
    assert simulated.hoarding().summary[1] in cluster.text


def test_a_report_asks_for_nothing_and_runs_nothing(cluster):
    assert not {"script", "link", "img", "image", "iframe"} & {tag for tag, _ in cluster.elements}
    links = [v for _, given in cluster.elements for k, v in given.items() if k.endswith("href")]
    assert all(link.startswith("#") for link in links)
    assert not re.search(r"https?:|@import|url\((?!#)", cluster.source)


def test_simulated_data_and_assumed_prices_are_labelled_on_the_first_page(cluster):
    first_page = cluster.text.split(WITHOUT_PEERS[2])[0]
    assert "This data is simulated" in first_page
    assert "Costs assume $2.50 a GPU-hour" in first_page


def test_hints_for_the_terminal_are_left_out(cluster):
    assert not re.search("--(table|rule|output)|<code>", cluster.text)


def test_a_users_report_names_no_other_user(personal, simulated, worst_user):
    assert personal.headings == [*SECTIONS, "Failures", "Advice"]
    assert "Standing on each measure" in personal.tables
    users = column(simulated, "SELECT DISTINCT user_name FROM jobs")
    assert names_in(personal, users) == {worst_user}


def test_tables_hold_what_their_titles_say(cluster, personal):
    head = cluster.tables["Outcomes by kind of job"][0]
    assert head[head.index("Failure rate") + 1] == "95% from"
    assert all(row[1] != "0" for row in cluster.tables["Hoarding by user"])
    assert "`" not in cluster.text
    head, *rows = personal.tables["The latest jobs that failed"]
    ends = [row[head.index("Ended")] for row in rows]
    assert ends == sorted(ends, reverse=True)


@pytest.mark.slow
def test_an_accounts_report_names_no_one_outside_it(simulated):
    account = simulated.waste(by="account").table().rows[0]["account"]
    page = Page(simulated.report_bytes(Selection(account=account)))
    inside = column(simulated, f"SELECT DISTINCT user_name FROM jobs WHERE account = '{account}'")
    named = names_in(page, column(simulated, "SELECT DISTINCT user_name FROM jobs"))
    assert len(named) > 1
    assert named <= set(inside)
    others = set(column(simulated, "SELECT DISTINCT account FROM jobs")) - {account}
    assert not names_in(page, others)


def failing(user, failed):
    """Ten equal jobs, of which the first `failed` fail."""
    return [
        job(f"{user}{n}", start=n, user_name=user, state="FAILED" if n < failed else "COMPLETED")
        for n in range(10)
    ]


@pytest.fixture(scope="module")
def four_users(new_workspace):
    workspace = new_workspace("[prices]\ncurrency = 'EUR'\ngpu_hour = 2.0\n")
    late = [row | {"partition_name": "late"} for row in failing("dora", 9)]
    usual = [*failing("anna", 5), *failing("bert", 1), *failing("cleo", 2)]
    load(workspace, jobs=[*late, *(row | {"partition_name": "usual"} for row in usual)])
    return workspace


def test_peers_are_compared_by_their_median_without_the_subject(four_users):
    page = Page(four_users.report_bytes(Selection(user="anna")))
    head, *rows = page.tables["Standing on each measure"]
    assert dict(zip(head, next(r for r in rows if r[0] == "Jobs that failed"), strict=True)) == {
        "Measure": "Jobs that failed", "Better if": "lower", "This user": "50%",
        "Median peer": "20%", "Peers": "3", "Peers ahead": "2", "Peers behind": "1",
    }  # fmt: skip
    assert "GPU use" not in [row[0] for row in rows]
    assert "worth €20.00. Of that, €10.00 (50%) was wasted" in page.text
    assert "assume" not in page.source


def test_too_few_peers_give_no_comparison_and_missing_data_names_its_source(four_users):
    page = Page(four_users.report_bytes(Selection(user="anna", partition="usual")))
    assert "has no peers in the data, or too few to stay unnamed" in page.text
    assert not re.search("median|typical", page.text, re.IGNORECASE)
    assert "Partition: usual" in page.text
    assert "It comes from Prometheus" in page.text
    assert ["unknown"] * 3 in [row[2:] for row in page.tables["Where the money went"]]


def test_a_period_cuts_the_hours_and_names_its_last_day(four_users):
    window = Selection(user="anna", since="2025-03-01", until="2025-03-03T02:30")
    page = Page(four_users.report_bytes(window))
    assert page.tables["Where the money went"][-1][2:4] == ["2.5", "€5.00"]
    month = Page(four_users.report_bytes(Selection(since="2025-02", until="2025-03")))
    assert "1 February 2025 to 28 February 2025" in month.text
    assert "No jobs match the selection" in month.text


def test_users_text_stays_text(workspace):
    odd = '<script>x</script><b id="a">&amp; {{ 7*7 }}\x1b'
    jobs = [
        job(n, start=n, user_name=odd if n % 2 else "plain", job_name=odd, account=odd,
            time_limit_s=86400.0, state="FAILED" if n < 4 else "COMPLETED")
        for n in range(40)
    ]  # fmt: skip
    load(workspace, jobs=jobs)
    page = Page(workspace.report_bytes(Selection(account=odd)))
    shown = odd.replace("\x1b", "\\x1b")
    assert shown in [row[0] for row in page.tables["Waste by user"]]
    assert f"Account report {shown}" in page.text
    assert page.count("svg")
    assert not page.count("script")
    assert not any(given.get("id") == "a" for _, given in page.elements)


@pytest.mark.slow
@pytest.mark.parametrize(
    "row", [{}, {"state": "FAILED", "user_name": "ua"}, {"elapsed_s": 0.0, "gpus": 1.0}]
)
def test_a_source_with_few_columns_still_gives_every_section(workspace, row):
    load(workspace, jobs=[{"job_id": "1", **row}])
    assert not re.search(r"\bnan\b|None\b", Page(workspace.report_bytes()).text)
    page = Page(workspace.report_bytes(full=True))
    assert page.headings == [*WITHOUT_PEERS, "Failure study", "Nodes", "Advice"]
    assert "The jobs have no dates" in page.text
    assert not re.search(r"\bnan\b|None\b(?! of)", page.text)


@pytest.mark.slow
def test_a_cluster_is_compared_with_the_other_clusters(workspace):
    failed = {"north": 5, "south": 1, "east": 2, "west": 9}
    load(workspace, jobs=[r | {"cluster": c} for c, n in failed.items() for r in failing("ua", n)])
    page = Page(workspace.report_bytes(Selection(cluster="north"), full=True))
    row = next(r for r in page.tables["Standing on each measure"] if r[0] == "Cost wasted")
    assert row[2:4] == ["50%", "20%"]
    assert names_in(page, failed) == {"north"}


@pytest.mark.slow
def test_a_jobs_name_does_not_bring_another_user_into_a_report(workspace):
    own = {"user_name": "ann_lee", "account": "lab", "time_limit_s": 86400.0}
    jobs = [
        *(job(n, n, 0.1, job_name="ann_lee_for_Bob", state="FAILED", **own) for n in range(9)),
        *(job(n, n, job_name="/home/ann/bobcat.sh", **own) for n in range(10, 50)),
        job(50, user_name="bob"),
        job(51, user_name="ann"),
    ]
    load(workspace, jobs=jobs)
    for selection in (Selection(user="ann_lee"), Selection(account="lab")):
        page = Page(workspace.report_bytes(selection))
        assert "ann_lee_for_[user]" in page.tables["Retry loops"][1]
        assert "/home/[user]/bobcat.sh" in page.text
        assert not re.search("_Bob|/ann/", page.source)


@pytest.mark.slow
def test_a_short_report_on_a_past_month_names_the_accounts_and_todays_nodes(simulated):
    month = Selection(month="last")
    page = Page(simulated.report_bytes(month, short=True, gpu_price=1.0))
    assert page.headings == ["Summary", "Cost", "Nodes"]
    cover = page.text.partition("1 Cost")[0]
    accounts = simulated.waste(month, by="account", gpu_price=1.0).table("breakdown").rows
    assert f"{accounts[0]['account']} (${accounts[0]['own_wasted_cost']:,.0f})" in cover
    worst = simulated.nodes().table().rows[0]
    assert worst["node"] in cover
    (first,) = (rows[1] for rows in page.tables.values() if rows[0][:2] == ["Node", "Health"])
    assert {worst["node"], percent(worst["fault_probability"])} <= set(first)
    assert "Whatever the report's period" in page.text


@pytest.mark.slow
def test_a_users_report_lists_the_jobs_that_failed(four_users):
    page = Page(four_users.report_bytes(Selection(user="cleo")))
    assert [row[0] for row in page.tables["The latest jobs that failed"][1:]] == ["cleo1", "cleo0"]


def test_the_cover_says_how_little_of_a_month_is_loaded_and_the_prices_are_listed(four_users):
    page = Page(four_users.report_bytes(Selection(month="2025-03"), short=True))
    # Nine hours of 744: from the first end of a job to the last.
    assert "The data covers only 1.2% of this period" in page.text.partition("1 Cost")[0]
    assert ["€2.00", "no"] in [row[1:] for row in page.tables["Prices of an hour"]]


def test_the_sites_faults_are_held_against_nobody(workspace, tmp_path):
    unlucky = [row | {"state": "NODE_FAIL"} for row in failing("anna", 0)[:8]]
    jobs = [*unlucky, *failing("anna", 0)[8:], *failing("bert", 1), *failing("cleo", 2)]
    load(workspace, jobs=[*jobs, *failing("dora", 3)])
    table = Page(workspace.report_bytes(user="anna")).tables["Standing on each measure"]
    own = {row[0]: row[2] for row in table}
    assert own["Cost wasted"] == own["Jobs that failed"] == "0%"
    assert workspace.report(to=tmp_path, worst=1, short=True).table().rows[0]["name"] == "dora"
