"""The incident list, the page of one incident, the actions and their undo, and the mute list."""

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from vedette.api import incidents
from vedette.api.results import ActionResult
from vedette.api.views.incidents import load_incident_list, load_incident_view, load_mute_page, undo_listed_actions
from vedette.support.errors import UserError
from vedette.support.plurals import format_count
from vedette.web.context import (
    create_csv_response,
    get_page_number,
    get_site_directory,
    is_hub_console,
    redirect_with_notice,
)
from vedette.web.plot import plot_series

blueprint = Blueprint("incidents", __name__)


def _parse_filters() -> dict[str, str]:
    """Return the request's filters as keywords of `incidents.list`."""
    return {
        "state": request.args.get("state") or "open",
        "kind": request.args.get("kind", ""),
        "device": request.args.get("device", "").strip(),
        "order": request.args.get("order") or "severity",
    }


@blueprint.get("/")
def list_incidents() -> ResponseReturnValue:
    if is_hub_console():
        return redirect(url_for("health.show_fleet"))
    filters = _parse_filters()
    view = load_incident_list(get_site_directory(), get_page_number(), **filters)
    return render_template("incidents.html", view=view, filters=filters)


@blueprint.get("/incidents.csv")
def export_incidents() -> ResponseReturnValue:
    return create_csv_response("incidents.csv", incidents.as_csv(get_site_directory(), **_parse_filters()))


@blueprint.get("/incidents/<int:number>")
def show_incident(number: int) -> ResponseReturnValue:
    if (view := load_incident_view(get_site_directory(), number)) is None:
        abort(404, f"There is no incident {number}. It may have expired.")
    return render_template("incident.html", view=view, plot=plot_series(view.series))


def _dispatch_action(action: str, numbers: list[int]) -> tuple[list[ActionResult], str]:
    """Apply `action` with the form's fields. Return its results and the predicate of the notice's sentence."""
    directory, form = get_site_directory(), request.form
    if action == "confirm":
        results = incidents.confirm(directory, numbers, form.get("name", ""))
        changed = [result for result in results if result["action"]] or results
        records = format_count(sum(result["records"] for result in changed), "flow record")
        return results, f"confirmed as \u201c{changed[0]['label']}\u201d. The next training takes {records}"
    if action == "learn":
        # Only an incident's own page, which shows its verdict, sends `override` to overrule a confirmation.
        results = incidents.learn(directory, numbers[0] if "override" in form and len(numbers) == 1 else numbers)
        return results, "learned as normal. The same traffic between the same hosts will raise nothing"
    if action == "mute":
        scope, length = form.get("scope", "incident"), form.get("length")
        results = incidents.mute(directory, numbers, scope=scope, length=length)
        return results, f"muted {f'for {length}' if length else 'with no end'}"
    if action == "unmute":
        return incidents.unmute(directory, numbers), "unmuted"
    return incidents.close(directory, numbers), "closed"


def _format_subject(numbers: list[int]) -> str:
    return f"Incident {numbers[0]}" if len(numbers) == 1 else f"{len(numbers)} incidents"


def _format_numbers(numbers: list[int]) -> str:
    return ", ".join(f"#{number}" for number in numbers)


@blueprint.post("/incidents/<any(confirm, learn, mute, unmute, close):action>")
def apply_action(action: str) -> ResponseReturnValue:
    numbers = request.form.getlist("incident", type=int)
    if not numbers:
        raise UserError("No incident is selected. Select at least one.")
    results, outcome = _dispatch_action(action, numbers)
    changed = [result for result in results if result["action"]]
    sentences = [f"{_format_subject([result['id'] for result in changed])} {outcome}."] if changed else []
    skipped_by_reason: dict[str, list[int]] = {}
    for result in results:
        if result["skipped"]:
            skipped_by_reason.setdefault(result["skipped"], []).append(result["id"])
    sentences += [f"Skipped {_format_numbers(ids)}: {reason}." for reason, ids in skipped_by_reason.items()]
    muting_ids = sorted({number for result in changed for number in result["muted_by"]})
    if action in ("close", "unmute") and muting_ids:
        sentences.append(f"The traffic is still muted by {_format_numbers(muting_ids)}.")
    return redirect_with_notice(" ".join(sentences), (f"{result['id']}:{result['action']}" for result in changed))


@blueprint.post("/undo")
def undo_actions() -> ResponseReturnValue:
    """Each `undo` field is `INCIDENT_ID:ACTION_ID`, so that a repeated request cannot undo another action."""
    fields = (value.split(":") for value in request.form.getlist("undo"))
    try:
        id_pairs = [(int(incident_id), int(action_id)) for incident_id, action_id in fields]
    except ValueError:
        abort(400, "The form does not say what to undo. Reload the page.")
    undo_listed_actions(get_site_directory(), id_pairs)
    return redirect_with_notice("Undone.")


@blueprint.get("/mutes")
def list_mutes() -> ResponseReturnValue:
    return render_template("mutes.html", page=load_mute_page(get_site_directory(), get_page_number()))
