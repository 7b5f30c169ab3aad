import pytest

from nodewise.web.pages.fleet_map import rack_of


@pytest.mark.parametrize(
    ("node", "rack"),
    [
        ("r05n03", "r05"),
        ("gpu017", "gpu"),
        ("cpn-d07-04", "cpn-d07"),
        ("a100gpu3", "a100"),
        ("c4-12.cluster.example", "c4"),
        ("7399a758eb02bae1a3621236", "Other"),
        ("login", "Other"),
        ("17", "Other"),
    ],
)
def test_a_rack_is_a_name_without_its_last_number(node, rack):
    assert rack_of(node) == rack
