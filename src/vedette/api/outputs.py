"""`vedette.outputs`: the status of a site's alert outputs, and test alerts. No result contains a credential."""

from pathlib import Path

from vedette.alerting.delivery import send_test_alert
from vedette.api.results import OutputStatus, OutputTestResult
from vedette.settings import load_settings
from vedette.storage import SETTINGS_FILE
from vedette.storage.database import has_site_database, open_site_database
from vedette.storage.outbox import DeliveryStatus, load_delivery_statuses
from vedette.support.arguments import validate_arguments
from vedette.support.errors import UserError
from vedette.support.messages import format_list


def _build_status(
    delivery: DeliveryStatus, output_type: str | None = None, to: str | None = None, severity: str | None = None
) -> OutputStatus:
    return OutputStatus(
        name=delivery.name,
        waiting=delivery.waiting,
        delivered=delivery.delivered,
        dropped=delivery.dropped,
        error=delivery.error,
        rejected=delivery.rejected,
        rejection=delivery.rejection,
        type=output_type,
        to=to,
        severity=severity,
    )


@validate_arguments()
def status(folder: str | Path) -> list[OutputStatus]:
    """Return each output in the settings of the directory `folder`, and each removed one that has queued alerts."""
    if not Path(folder).is_dir():
        raise UserError(f"{folder} is not a directory. Give the detector directory that contains {SETTINGS_FILE}.")
    outputs, deliveries = load_settings(folder).outputs, {}
    if has_site_database(folder):
        with open_site_database(folder) as db:
            deliveries = load_delivery_statuses(db)
    statuses = [
        _build_status(deliveries.pop(name, DeliveryStatus(name)), output.type, output.destination, output.severity)
        for name, output in outputs.items()
    ]
    return statuses + [_build_status(removed) for removed in deliveries.values() if removed.waiting or removed.rejected]


@validate_arguments()
def send_test(folder: str | Path, name: str | None = None) -> list[OutputTestResult]:
    """Send a test alert to the output `name`, or to all, bypassing the queue."""
    settings, path = load_settings(folder), Path(folder) / SETTINGS_FILE
    if not settings.outputs:
        raise UserError(f"There is no output to test. Add an [outputs.NAME] table to {path}.")
    if name is not None and name not in settings.outputs:
        raise UserError(f"{path} has no output {name[:40]!r}. Give one of: {format_list(settings.outputs)}.")
    results = []
    for output_name in settings.outputs if name is None else [name]:
        output = settings.outputs[output_name]
        error = send_test_alert(output, settings.sensor)
        results.append(OutputTestResult(name=output_name, to=output.destination, error=error))
    return results
