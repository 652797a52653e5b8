"""The tables of `vedette.toml`, with their defaults."""

from typing import Annotated, Literal

from pydantic import Field

from vedette.federation.messages import SitePolicy
from vedette.settings.outputs import OutputSettings
from vedette.settings.values import Duration, HostName, SettingsSection
from vedette.storage.expiry import DAY_S, Retention

_OutputName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")]


class KeepSection(SettingsSection):
    """`[keep]`: the age and size limits in `site.db` for incidents without a verdict, and for their flow records."""

    incidents: Duration = Retention.days * DAY_S
    most_incidents: int = Field(default=Retention.incidents, ge=1, le=10_000_000, strict=True)
    records: Duration = Retention.record_days * DAY_S
    record_megabytes: float = Field(default=Retention.record_megabytes, gt=0, strict=True)

    def get_retention(self) -> Retention:
        return Retention(self.incidents / DAY_S, self.most_incidents, self.records / DAY_S, self.record_megabytes)


class ConsoleSection(SettingsSection):
    """`[console]`: the web console."""

    hosts: tuple[HostName, ...] = ()
    """Accepted values of the Host header besides loopback names, for use behind a reverse proxy."""


class SiteSection(SettingsSection):
    """`[site]`: the baseline learning period and the resource limits of `site run`."""

    learning_period: Duration = DAY_S
    store_megabytes: float = Field(default=1024, gt=0, strict=True)
    spare_cores: float | None = Field(default=None, ge=0, le=4096, strict=True)
    """CPU cores that training may use. The default is all but one."""


class PolicySection(SettingsSection):
    """`[policy]`: limits on the hub's requests. `SitePolicy` documents each key."""

    allow_each: bool = Field(default=SitePolicy.allow_each, strict=True)
    min_sites: int = Field(default=SitePolicy.min_sites, ge=1, strict=True)
    max_message_mb: int = Field(default=SitePolicy.max_message_mb, ge=1, strict=True)


class AdoptionSection(SettingsSection):
    """`[adoption]`: the limits within which a site accepts the hub's model. None selects the default limit."""

    false_alarms: float | None = Field(default=None, ge=0, le=1, strict=True)
    recall_drop: float | None = Field(default=None, ge=0, le=1, strict=True)


class Settings(SettingsSection):
    """The top level of `vedette.toml`."""

    version: Literal[1] = 1
    sensor: str | None = Field(default=None, min_length=1, max_length=100)
    """This gateway's name in alerts. The default is its host name."""
    outputs: dict[_OutputName, Annotated[OutputSettings, Field(discriminator="type")]] = Field(
        default={}, max_length=32
    )
    keep: KeepSection = Field(default_factory=KeepSection)
    console: ConsoleSection = Field(default_factory=ConsoleSection)
    site: SiteSection = Field(default_factory=SiteSection)
    policy: PolicySection = Field(default_factory=PolicySection)
    adoption: AdoptionSection = Field(default_factory=AdoptionSection)
