"""What an hour costs, where and when it costs something else, and what energy costs."""

import math
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from nodewise.domain.gpus import identify, is_model
from nodewise.domain.settings.section import Amount, Section

DEFAULT_GPU_HOUR = 2.50
DEFAULT_CORE_HOUR = 0.03
# What a rate can be limited to.
PLACES = ("cluster", "partition", "qos")

_Names = Annotated[list[str], BeforeValidator(lambda it: [it] if isinstance(it, str) else it)]
_Day = Annotated[date, Field(strict=False)]


class Tariff(Section):
    """The prices of an hour in one place, on one day."""

    gpu_hour: Amount | None = None
    """The price of a GPU-hour on any model that `gpu_models` lacks. Assumed: 2.50."""
    core_hour: Amount | None = None
    """The price of a core-hour in a job without GPUs. Assumed: 0.03."""
    gpu_models: dict[str, Amount] = Field(default_factory=dict)
    """The price of a GPU-hour by model, such as `{ a100 = 1.8, "a100-80g" = 2.2 }`."""
    billing_hour: Amount | None = None
    """The price of one of Slurm's billing units for an hour, in place of the prices above."""

    def stated_for(self, model: str | None) -> float | None:
        """Returns the price that the site gave for a model, or None."""
        matches = [name for name in self.gpu_models if model and is_model(model, name)]
        if not matches:
            return self.gpu_hour
        # The most specific entry wins: the very spelling, then the one with the fewest sizes.
        best = min(matches, key=lambda name: (name != model, len(identify(name).sizes_gib)))
        return self.gpu_models[best]

    def for_gpu(self, model: str | None) -> float:
        """Returns the price of a GPU-hour on a model."""
        stated = self.stated_for(model)
        return DEFAULT_GPU_HOUR if stated is None else stated

    def for_gpus(self, mix: Mapping[str, float]) -> float:
        """Returns the mean price of a GPU-hour on so many of each model."""
        return sum(self.for_gpu(model) * gpus for model, gpus in mix.items()) / sum(mix.values())

    def for_core(self) -> float:
        """Returns the price of a core-hour."""
        return DEFAULT_CORE_HOUR if self.core_hour is None else self.core_hour


class Rate(Tariff):
    """Other prices, or a factor on them, for some clusters, partitions, QOS or dates."""

    cluster: _Names = Field(default_factory=list)
    partition: _Names = Field(default_factory=list)
    qos: _Names = Field(default_factory=list)
    since: _Day = date.min
    until: _Day = date.max
    factor: Amount | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.since >= self.until:
            raise ValueError("since must be earlier than until, which is not included.")
        if not (self.prices_resources or self.billing_hour is not None or self.factor is not None):
            raise ValueError("give it gpu_hour, core_hour, gpu_models, billing_hour or factor.")
        return self

    @property
    def prices_resources(self) -> bool:
        """Whether it states a price for GPUs or cores."""
        return bool(self.gpu_models) or (self.gpu_hour, self.core_hour) != (None, None)

    @property
    def limited_by(self) -> tuple[str, ...]:
        """Those of `PLACES` that it names."""
        return tuple(place for place in PLACES if getattr(self, place))


class Prices(Tariff):
    """What an hour costs. A price left unset is an assumption, and is labelled as one."""

    currency: Annotated[str, Field(pattern="^[A-Z]{3}$")] = "USD"
    """The ISO code of the currency, such as EUR."""
    rates: list[Rate] = Field(default_factory=list)
    """[Other prices](../waste.md#prices) for some clusters, partitions, QOS or dates."""

    @property
    def vary(self) -> bool:
        """Whether a job's price depends on more than its GPU model."""
        return bool(self.rates) or self.billing_hour is not None

    @property
    def has_billing(self) -> bool:
        """Whether any job may be charged by its billing units."""
        return any(tariff.billing_hour is not None for tariff in (self, *self.rates))

    def in_force(self, day: date, **where: str | None) -> tuple[Tariff, float]:
        """Returns the prices on a day, in the `PLACES` given, and the factor on them.

        The rate that names the most places wins, then the latest. Factors for different kinds of
        place multiply.
        """
        stated: dict[str, Any] = {name: getattr(self, name) for name in Tariff.model_fields}
        factors = {}
        for rate in sorted(self.rates, key=lambda rate: (len(rate.limited_by), rate.since)):
            is_here = all(where.get(place) in getattr(rate, place) for place in rate.limited_by)
            if not (is_here and rate.since <= day < rate.until):
                continue
            kept = {
                model: price
                for model, price in stated["gpu_models"].items()
                if rate.gpu_hour is None and not any(is_model(model, it) for it in rate.gpu_models)
            }
            stated |= {"billing_hour": None} if rate.prices_resources else {}
            stated |= rate.model_dump(include=set(stated), exclude_none=True)
            stated["gpu_models"] = kept | rate.gpu_models
            if rate.factor is not None:
                factors[rate.limited_by] = rate.factor
        return Tariff.model_construct(**stated), math.prod(factors.values())


class Energy(Section):
    """The site's electricity. Nothing is assumed: what is unset is unknown."""

    kwh_price: Amount | None = None
    """The price of a kWh, in `prices.currency`."""
    carbon_g_per_kwh: Amount | None = None
    """The grams of CO2 equivalent that a kWh emits."""
    pue: Annotated[float, Field(ge=1, le=10)] = 1.0
    """The building's energy over the nodes', for cooling and losses. It scales money and carbon."""
