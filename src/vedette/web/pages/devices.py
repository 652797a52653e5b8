"""The inventory, the conversation list, and the page of one device."""

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue

from vedette.api import devices
from vedette.api.views.devices import load_conversation_page, load_device_view, load_inventory_page
from vedette.web.context import create_csv_response, get_page_number, get_site_directory, redirect_with_notice

blueprint = Blueprint("devices", __name__)


@blueprint.get("/devices")
def list_devices() -> ResponseReturnValue:
    search = request.args.get("search", "")
    page = load_inventory_page(get_site_directory(), search, get_page_number())
    return render_template("devices.html", page=page, search=search)


@blueprint.get("/devices.csv")
def export_devices() -> ResponseReturnValue:
    return create_csv_response("devices.csv", devices.as_csv(get_site_directory(), request.args.get("search", "")))


@blueprint.get("/devices/<address>")
def show_device(address: str) -> ResponseReturnValue:
    if (view := load_device_view(get_site_directory(), address, get_page_number())) is None:
        abort(404, "That is not an IP or MAC address.")
    return render_template("device.html", view=view)


@blueprint.post("/devices/<address>")
def rename_device(address: str) -> ResponseReturnValue:
    device = devices.name(get_site_directory(), address, request.form.get("name", ""))
    outcome = f"is now \u201c{device['name']}\u201d" if device["name"] else "has no name"
    return redirect_with_notice(f"{device['address']} {outcome}.")


@blueprint.get("/conversations")
def list_conversations() -> ResponseReturnValue:
    return render_template("conversations.html", page=load_conversation_page(get_site_directory(), get_page_number()))
