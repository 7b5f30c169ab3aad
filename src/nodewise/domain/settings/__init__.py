"""The settings of a workspace: one section per table of `nodewise.toml`."""

from pydantic import Field

from nodewise.domain.settings.alerts import Warnings
from nodewise.domain.settings.analyses import Advice, Failures, Runs, Waste
from nodewise.domain.settings.delivery import Delivery, LanguageModel
from nodewise.domain.settings.efficiency import Efficiency
from nodewise.domain.settings.formats import Kubernetes, Lsf, Unity
from nodewise.domain.settings.general import EngineSettings, Lists, Site, Storage
from nodewise.domain.settings.job_risk import JobRisk
from nodewise.domain.settings.live import Cluster, ClusterName, Prometheus, Slurm
from nodewise.domain.settings.logs import Logs
from nodewise.domain.settings.node_risk import NodeRisk, Placement
from nodewise.domain.settings.prices import Energy, Prices
from nodewise.domain.settings.section import Section
from nodewise.domain.settings.web import Web


class Settings(Section):
    """Everything that a site can set."""

    site: Site = Field(default_factory=Site)
    prices: Prices = Field(default_factory=Prices)
    energy: Energy = Field(default_factory=Energy)
    waste: Waste = Field(default_factory=Waste)
    efficiency: Efficiency = Field(default_factory=Efficiency)
    failures: Failures = Field(default_factory=Failures)
    runs: Runs = Field(default_factory=Runs)
    advice: Advice = Field(default_factory=Advice)
    job_risk: JobRisk = Field(default_factory=JobRisk)
    node_risk: NodeRisk = Field(default_factory=NodeRisk)
    placement: Placement = Field(default_factory=Placement)
    warnings: Warnings = Field(default_factory=Warnings)
    delivery: Delivery = Field(default_factory=Delivery)
    language_model: LanguageModel = Field(default_factory=LanguageModel)
    slurm: Slurm = Field(default_factory=Slurm)
    prometheus: Prometheus = Field(default_factory=Prometheus)
    clusters: dict[ClusterName, Cluster] = Field(default_factory=dict)
    kubernetes: Kubernetes = Field(default_factory=Kubernetes)
    logs: Logs = Field(default_factory=Logs)
    lsf: Lsf = Field(default_factory=Lsf)
    unity: Unity = Field(default_factory=Unity)
    lists: Lists = Field(default_factory=Lists)
    web: Web = Field(default_factory=Web)
    storage: Storage = Field(default_factory=Storage)
    engine: EngineSettings = Field(default_factory=EngineSettings)

    @property
    def live_sources(self) -> dict[str, Cluster | Prometheus]:
        """What `sync` may read, by name. Schedulers come first, so that samples find their jobs."""
        clusters = {"slurm": Cluster(scheduler="slurm", **dict(self.slurm))} | self.clusters
        samples = {"prometheus": self.prometheus} | {
            f"{name}/prometheus": it.prometheus for name, it in self.clusters.items() if it.enabled
        }
        return {
            **{name: it for name, it in clusters.items() if it.enabled},
            **{name: it for name, it in samples.items() if it.url},
        }
