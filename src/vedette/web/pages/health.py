"""The health page, with the outputs and the model versions, and a hub's fleet page."""

import shutil

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue

import vedette
from vedette.api.views.health import find_active_model, load_health_view
from vedette.support.errors import UserError
from vedette.web.context import get_directory, get_site_directory, is_hub_console, redirect_with_notice
from vedette.web.health_metrics import HEALTH_METRICS

blueprint = Blueprint("health", __name__)


@blueprint.get("/health")
def show_health() -> ResponseReturnValue:
    directory = get_directory()
    versions = vedette.models(directory)
    model = find_active_model(directory, versions)
    if is_hub_console():
        return render_template("model.html", model=model, versions=versions)
    return render_template(
        "health.html",
        health=load_health_view(directory),
        metrics=HEALTH_METRICS,
        free_bytes=shutil.disk_usage(directory).free,
        model=model,
        versions=versions,
    )


@blueprint.post("/models/<int:number>")
def roll_back_model(number: int) -> ResponseReturnValue:
    # Not on a hub: its models are signed and numbered for the sites, and each site rolls back independently.
    return redirect_with_notice(f"Model {vedette.rollback(get_site_directory(), number)} is now in use.")


@blueprint.post("/outputs/test")
def send_test_alert() -> ResponseReturnValue:
    (result,) = vedette.outputs.send_test(get_directory(), request.form.get("name", ""))
    if result["error"]:
        raise UserError(f"No test alert reached {result['name']}: {result['error']}.")
    return redirect_with_notice(f"Sent a test alert to {result['name']}.")


@blueprint.get("/fleet")
def show_fleet() -> ResponseReturnValue:
    if not is_hub_console():
        abort(404, "This is a site's console. The fleet is shown by the console of the hub's directory.")
    return render_template("fleet.html", hub=vedette.hub.status(get_directory()))
