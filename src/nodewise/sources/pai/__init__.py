"""Alibaba's PAI 2020 trace (Weng et al., NSDI 2022), in which an instance is a job."""

from nodewise.sources.base import Source
from nodewise.sources.pai.layout import layout_of
from nodewise.sources.pai.reader import read

SOURCE = Source(
    "pai-2020",
    "the tables of Alibaba's PAI 2020 trace",
    lambda file, options: layout_of(file, options) is not None,
    read,
)
