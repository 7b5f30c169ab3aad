"""Settings for live sources."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from nodewise.domain.settings.section import Section

_Seconds = Annotated[float, Field(gt=0, le=86400)]
_Retries = Annotated[int, Field(ge=0, le=10)]
_Days = Annotated[float, Field(gt=0, le=36500)]
_Label = Annotated[str, Field(pattern="^[a-zA-Z_][a-zA-Z0-9_]*$")]
# An empty name turns a metric off.
_Metric = Annotated[str, Field(pattern="^([a-zA-Z_:][a-zA-Z0-9_:]*)?$")]


def _web_address(url: str) -> str:
    # These messages leave the address out, in case it holds a password.
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment or not url.isprintable():
        raise ValueError("Write the server's address, such as http://prometheus:9090.")
    if "@" in parts.netloc:
        raise ValueError(
            "Keep credentials out of the address: set prometheus.username and "
            "NODEWISE_PROMETHEUS_PASSWORD or prometheus.password_file."
        )
    return url.rstrip("/")


def _each_once(order: list[int]) -> list[int]:
    if len(set(order)) != len(order) or min(order, default=0) < 0:
        raise ValueError("List each GPU's index once, such as [1, 0, 3, 2].")
    return order


def _not_a_source(name: str) -> str:
    if name in ("slurm", "prometheus", "") or "/" in name:
        raise ValueError("Name the cluster otherwise: not slurm or prometheus, and without a /.")
    return name


ClusterName = Annotated[str, AfterValidator(_not_a_source)]


class Slurm(Section):
    """How to reach Slurm."""

    enabled: bool = True
    """Whether `sync` calls the scheduler."""
    prefix: list[str] = Field(default_factory=list)
    """Words to put before each of its commands, such as `["ssh", "login1"]`."""
    prefix_uses_shell: bool | None = None
    """Whether the prefix hands the command to a shell. Default: yes if it runs ssh."""
    timeout_s: _Seconds = 300
    """How long one command may take."""
    retries: _Retries = 2
    """How often a command that failed is tried again."""
    history_days: _Days = 30
    """How far back the first `sync` reads."""
    overlap_s: _Seconds = 3600
    """How much of the time already read is read again, for records that reach slurmdbd late."""
    gpu_order: dict[str, Annotated[list[int], AfterValidator(_each_once)]] = Field(
        default_factory=dict
    )
    """Where Slurm numbers GPUs otherwise than nvidia-smi: by nodes, nvidia-smi's index for each
    of Slurm's, such as `{ "gpu[01-04]" = [1, 0, 3, 2] }`."""


class Metrics(Section):
    """The names of the exporter's metrics. An empty name turns one off."""

    util: _Metric = "DCGM_FI_DEV_GPU_UTIL"
    """GPU use in percent."""
    engine_active: _Metric = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
    """GPU use from 0 to 1, for MIG slices and wherever `util` is absent or zero."""
    mem_used: _Metric = "DCGM_FI_DEV_FB_USED"
    """VRAM used, in MiB."""
    mem_free: _Metric = "DCGM_FI_DEV_FB_FREE"
    """VRAM free, in MiB."""
    mem_reserved: _Metric = "DCGM_FI_DEV_FB_RESERVED"
    """VRAM that the driver keeps, in MiB."""
    power: _Metric = "DCGM_FI_DEV_POWER_USAGE"
    """Power in watts."""
    temp: _Metric = "DCGM_FI_DEV_GPU_TEMP"
    """Temperature in degrees Celsius."""
    xid: _Metric = "DCGM_FI_DEV_XID_ERRORS"
    """The last XID code."""
    remapped_rows: _Metric = "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS"
    """Memory rows remapped for uncorrectable errors."""
    remap_failure: _Metric = "DCGM_FI_DEV_ROW_REMAP_FAILURE"
    """1 once a remapping has failed."""


class Labels(Section):
    """The names of the exporter's labels."""

    node: _Label = "Hostname"
    """The node. A series without it falls back to `hostname`, then `instance`."""
    gpu: _Label = "gpu"
    """The GPU's index."""
    uuid: _Label = "UUID"
    """The GPU's UUID, which tells apart GPUs with one index."""
    model: _Label = "modelName"
    """The GPU's model."""
    mig_instance: _Label = "GPU_I_ID"
    """The MIG slice."""
    mig_profile: _Label = "GPU_I_PROFILE"
    """The slice's profile, such as `3g.40gb`."""
    job: _Label = "hpc_job"
    """The id of the job on the GPU."""
    pod: _Label = "pod"
    """Or else its pod. The same name after `exported_` outranks it."""
    namespace: _Label = "namespace"
    """That pod's namespace, likewise."""


class Prometheus(Section):
    """How to reach Prometheus."""

    url: Annotated[str, AfterValidator(_web_address)] | None = None
    """The server, such as `http://prometheus:9090`. Without it, none is contacted."""
    token_file: str | None = None
    """A file with a bearer token. `NODEWISE_PROMETHEUS_TOKEN` outranks it."""
    username: str | None = None
    """The user for basic authentication. `NODEWISE_PROMETHEUS_USERNAME` outranks it."""
    password_file: str | None = None
    """A file with that user's password. `NODEWISE_PROMETHEUS_PASSWORD` outranks it."""
    ca_file: str | None = None
    """The certificate of the authority that signed the server's, if the system lacks it."""
    tenant: Annotated[str, Field(pattern=r"^[\x21-\x7e]+$")] | None = None
    """The tenant, for Mimir or Cortex. It is sent as `X-Scope-OrgID`."""
    match: dict[_Label, str] = Field(default_factory=dict)
    """Labels that pick this cluster's series, such as `{ cluster = "north" }`."""
    timeout_s: _Seconds = 120
    """How long one query may take."""
    retries: _Retries = 2
    """How often a query that failed is tried again."""
    history_days: _Days = 15
    """How far back the first `sync` reads."""
    metrics: Metrics = Field(default_factory=Metrics)
    """The names of the metrics."""
    labels: Labels = Field(default_factory=Labels)
    """The names of the labels."""


class Cluster(Slurm):
    """A live cluster beside that of `[slurm]`, under its stored name.

    `[clusters.NAME.prometheus]` takes the keys of `[prometheus]`.
    """

    scheduler: str
    """What runs it: `slurm`, `pbs`, `lsf` or `kubernetes`."""
    kubeconfig: str | None = None
    """For Kubernetes, the file with its address and credentials. No default one is ever used."""
    context: str | None = None
    """The context in that file. Default: its current one."""
    in_cluster: bool = False
    """For Kubernetes, whether to use the service account of the pod that nodewise runs in."""
    prometheus: Prometheus = Field(default_factory=Prometheus)
    """Its own GPU telemetry, with the keys of `[prometheus]`."""
