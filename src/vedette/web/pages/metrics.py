"""The Prometheus endpoint, which exports the figures of the health and fleet pages."""

import math
import shutil
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from flask import Blueprint
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from werkzeug.wrappers import Response

import vedette
from vedette.api.views.health import count_open_incidents, find_active_model, load_health_view
from vedette.support.messages import escape_unprintable
from vedette.web.context import get_directory, is_hub_console
from vedette.web.health_metrics import HEALTH_METRICS

blueprint = Blueprint("metrics", __name__)

_OUTPUT_METRICS: list[tuple[Literal["waiting", "delivered", "rejected", "dropped"], str, str]] = [
    ("waiting", "output_waiting", "Alerts that are queued on disk."),
    ("delivered", "output_delivered_total", "Alerts delivered."),
    ("rejected", "output_rejected", "Alerts that the receiver refused, kept on disk for the next watch."),
    ("dropped", "output_dropped_total", "Alerts dropped from a full queue."),
]
"""The key in an output's status, the metric's name, and its description."""
_MODEL_RATE_KEYS: list[Literal["macro_f1", "detection_rate", "false_alarm_rate"]] = [
    "macro_f1",
    "detection_rate",
    "false_alarm_rate",
]


def _build_metric(
    name: str, description: str, values: float | Mapping[str, float | None] | None, label: str | None = None
) -> Metric:
    """Return the metric `vedette_NAME`, which is a counter if `name` ends in `_total`, and otherwise a gauge.

    `values` is one value, or a value for each value of `label`. A value that is None or not finite gives no sample.
    """
    metric_class = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = metric_class(f"vedette_{name}", description, labels=[label] if label else [])
    for label_value, value in values.items() if isinstance(values, Mapping) else [("", values)]:
        if value is not None and math.isfinite(value):
            metric.add_metric([escape_unprintable(label_value)] if label else [], value)
    return metric


def _collect_site_metrics(directory: Path) -> Iterator[Metric]:
    health = load_health_view(directory)
    is_watching = health.status in ("watching", "degraded")
    yield _build_metric("watching", "1 while a watch is running and reporting.", is_watching)
    yield _build_metric("healthy", "1 while a watch is running and has no fault.", health.status == "watching")
    faults = dict.fromkeys(health.faults, 1)
    yield _build_metric("fault", "1 for each failing component of the running watch.", faults, "component")
    yield _build_metric("health_timestamp_seconds", "When the watch last reported.", health.report_time)
    for key, metric in HEALTH_METRICS.items():
        yield _build_metric(metric.name, metric.description, health.counters.get(key))
    yield _build_metric("skipped_total", "Input that could not be decoded.", health.counters.get("skipped"), "reason")
    evictions = health.counters.get("table_evictions")
    yield _build_metric("table_evictions_total", "Entries evicted from a fixed-size table.", evictions, "table")
    yield _build_metric("incidents", "Stored incidents.", vedette.incidents.count(directory), "state")
    yield _build_metric("open_incidents", "Open incidents.", count_open_incidents(directory), "severity")
    yield _build_metric("store_bytes", "The size of site.db.", health.database_bytes)
    yield _build_metric("settings_valid", "0 if vedette.toml is invalid.", not health.settings_error)
    for key, name, description in _OUTPUT_METRICS:
        yield _build_metric(name, description, {output["name"]: output[key] for output in health.outputs}, "output")
    failing = {output["name"]: bool(output["error"]) for output in health.outputs}
    yield _build_metric("output_failing", "1 if the output's last delivery failed.", failing, "output")


def _parse_timestamp(iso_time: str | None) -> float | None:
    return datetime.fromisoformat(iso_time).timestamp() if iso_time else None


def _collect_hub_metrics(directory: Path) -> Iterator[Metric]:
    hub = vedette.hub.status(directory)
    sites = [site for site in hub["sites"] if not site["revoked"]]
    yield _build_metric("hub_serving", "1 while the hub is running.", hub["serving"])
    yield _build_metric("hub_model_number", "The newest model that the hub has published.", hub["model"])
    online = {site["name"]: site["online"] for site in sites}
    yield _build_metric("site_online", "1 while the site is connected.", online, "site")
    model_numbers = {site["name"]: site["model"] for site in sites}
    yield _build_metric("site_model_number", "The hub's model that the site uses.", model_numbers, "site")
    last_seen = {site["name"]: _parse_timestamp(site["last_seen"]) for site in sites}
    yield _build_metric("site_last_seen_timestamp_seconds", "When the site was last seen.", last_seen, "site")
    expiry = {site["name"]: _parse_timestamp(site["certificate_expiry"]) for site in sites}
    yield _build_metric("site_certificate_expiry_timestamp_seconds", "When its certificate expires.", expiry, "site")
    final_states = [run["state"] for run in hub["runs"] if run["state"] in ("done", "failed")]
    yield _build_metric("last_run_failed", "1 if the latest training run failed.", final_states[:1] == ["failed"])


def _collect_model_metrics(directory: Path) -> Iterator[Metric]:
    if not (model := find_active_model(directory, vedette.models(directory))):
        return
    yield _build_metric("model_number", "The version number of the model in use.", model["number"])
    yield _build_metric("model_installed_timestamp_seconds", "When the model was installed.", model["installed"])
    if not (holdout := model["training"].get("holdout")):
        return
    unseen = holdout.get("unseen")  # Missing in models written by 0.1.0.
    for key in _MODEL_RATE_KEYS:
        yield _build_metric(f"model_{key}", "On held-out rows and any copies of training rows.", holdout.get(key))
        yield _build_metric(f"model_unseen_{key}", "On the held-out rows alone.", unseen.get(key) if unseen else None)
    repeated_rows = holdout.get("repeated_rows")
    yield _build_metric("model_repeated_rows", "Test rows that are copies of training rows.", repeated_rows)


class _DirectoryCollector(NamedTuple):
    """A prometheus-client collector that reads the metrics of `directory`, and omits those without a sample."""

    directory: Path
    is_hub: bool

    def collect(self) -> list[Metric]:
        free_bytes = shutil.disk_usage(self.directory).free
        metrics = [
            _build_metric("build_info", "Vedette's version.", {vedette.__version__: 1}, "version"),
            *(_collect_hub_metrics if self.is_hub else _collect_site_metrics)(self.directory),
            *_collect_model_metrics(self.directory),
            _build_metric("disk_free_bytes", "Free space on the directory's file system.", free_bytes),
        ]
        return [metric for metric in metrics if metric.samples]


@blueprint.get("/metrics")
def export_metrics() -> Response:
    text = generate_latest(_DirectoryCollector(get_directory(), is_hub_console()))
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")
