import pytest

from nodewise.domain.gpus import identify


@pytest.mark.parametrize(
    ("spelling", "name", "sizes"),
    [
        ("a100", "a100", (40, 80)),
        ("a100-80g", "a100", (80,)),
        ("a100_80", "a100", (80,)),
        ("a100_80gb", "a100", (80,)),
        ("NVIDIA A100-SXM4-40GB", "a100", (40,)),
        ("Tesla V100-SXM2-32GB", "v100", (32,)),
        ("V100M32", "v100", (32,)),
        ("rtx_8000", "rtx8000", (48,)),
        ("2080_ti", "2080ti", (11,)),
        ("NVIDIA GeForce RTX 2080", "2080", (8,)),
        ("NVIDIA RTX A6000", "a6000", (48,)),
        ("NVIDIA H100 80GB HBM3", "h100", (80,)),
        ("l40s", "l40s", (48,)),
        ("l4", "l4", (23,)),
        ("a1000", "a1000", ()),
        ("MISC", "misc", ()),
    ],
)
def test_spellings(spelling, name, sizes):
    assert (identify(spelling).name, identify(spelling).sizes_gib) == (name, sizes)


def test_a_mig_slice_is_part_of_a_gpu():
    model = identify("h100_3g.40gb")
    assert (model.name, model.sizes_gib, model.fraction) == ("h100", (40,), 3 / 7)
    assert identify("nvidia_a30_2g.12gb").fraction == 0.5
