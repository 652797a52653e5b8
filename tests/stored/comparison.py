"""Comparison of a site's current API results with those that an earlier version reported."""

import json
import re

import vedette


def query_site(directory):
    """Return everything that the API reports about the `site.db` of `directory`."""
    incidents = vedette.incidents.list(directory, state="all")
    return {
        "incidents": [vedette.incidents.show(directory, incident["id"]) for incident in incidents],
        "mutes": vedette.incidents.mutes(directory),
        "devices": vedette.devices.list(directory),
        "conversations": vedette.devices.conversations(directory),
    }


def restrict_to_stored_keys(stored, current):
    """Return `current` without the keys that `stored` lacks, at any depth."""
    if isinstance(stored, dict):
        return {name: restrict_to_stored_keys(stored[name], current[name]) for name in stored}
    if isinstance(stored, list):
        return [restrict_to_stored_keys(*pair) for pair in zip(stored, current, strict=True)]
    return current


def assert_site_unchanged(directory, earlier_results):
    """Assert that `query_site(directory)` still gives every value that it gave in `earlier_results`."""
    current = query_site(directory)
    # Wording is not stored: 0.1.0 wrote "1 packets", and described a mute's devices by IP address only.
    text = json.dumps({name: earlier_results[name] for name in current})
    stored = json.loads(re.sub(r"(?<=: )1 (flow|packet|message)s\b", r"1 \1", text))
    for stored_mute, current_mute in zip(stored["mutes"], current["mutes"], strict=True):
        assert all(word in current_mute["silences"] for word in stored_mute.pop("silences").split())
    assert restrict_to_stored_keys(stored, current) == stored
