import pytest

from nodewise import NodewiseError
from nodewise.domain.settings.file import read_settings, starter_file
from nodewise.domain.settings.prices import Prices


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[prices]\ngpu_huor = 2", "prices.gpu_huor is not a setting. Did you mean 'gpu_hour'"),
        ("[pricse]\ngpu_hour = 2", "Did you mean 'prices'"),
        ("gpu_hour = 2", r"Put it under \[prices\]"),
        ("prices = 2", r"Write \[prices\]"),
        ("[prices]\ngpu_hour = -1", "prices.gpu_hour is -1. It should be greater than or equal"),
        ("[prices]\ngpu_hour = nan", "prices.gpu_hour is nan"),
        ('[prices]\ngpu_hour = "2"', "prices.gpu_hour is '2'. It should be a valid number"),
        (
            '[site]\ntimezone = "Berlin"',
            "site.timezone: 'Berlin' is not a time zone.*Europe/Berlin",
        ),
        ("[waste]\nlow_use_share = 15", "waste.low_use_share is 15. It should be less than or"),
        ("[site", "not valid TOML"),
        ("x = 1\n[prices]\ny = 2", r"(?s)prices\.y is not.* x is not"),
    ],
)
def test_a_mistake_is_named_with_its_fix(new_workspace, toml, message):
    with pytest.raises(NodewiseError, match=message):
        new_workspace(toml)


def test_the_starter_file_is_valid_with_its_examples_switched_on(tmp_path):
    lines = starter_file("Asia/Tokyo").splitlines()
    path = tmp_path / "nodewise.toml"
    path.write_text("\n".join(line.removeprefix("# ") if "=" in line else line for line in lines))
    settings = read_settings(path)
    assert (settings.site.timezone, settings.prices.for_gpu("h100")) == ("Asia/Tokyo", 3.2)


def test_the_most_specific_price_wins():
    prices = Prices(gpu_hour=1.0, gpu_models={"a100": 2.0, "a100-80g": 3.0})
    models = ["A100", "NVIDIA A100-SXM4-80GB", "a100_40", "v100", None]
    assert [prices.for_gpu(model) for model in models] == [2, 3, 2, 1, 1]
