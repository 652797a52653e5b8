"""Descriptions of mute rules for the operator. They must agree with `MuteRule.matches_finding`."""

from collections.abc import Iterable

from vedette.detect.incident import Party
from vedette.detect.kind_keys import get_kind_title
from vedette.storage.database import Database
from vedette.storage.devices import find_device_name
from vedette.storage.mutes import MuteRule


def _describe_party(db: Database, party: Party | None) -> str:
    """Describe `party` by its MAC address if it has one, because that is what a rule matches."""
    if party is None:
        return "any device"
    identifier = party.mac or party.name
    details = [find_device_name(db, identifier), party.mac and party.address and f"seen as {party.address}"]
    return f"{identifier} ({', '.join(filter(None, details))})" if any(details) else identifier


def _describe_rule(db: Database, rule: MuteRule) -> str:
    kinds = ", ".join(map(get_kind_title, rule.kinds)) or "Everything"
    source, target = _describe_party(db, rule.source), _describe_party(db, rule.target)
    if rule.source and rule.target and not rule.kinds:
        return f"{kinds} between {source} and {target}"
    if rule.source and not any(rule.source):
        return kinds  # A finding about the sensor itself.
    return f"{kinds} from {source}" + (f" to {target}" if rule.target else "")


def describe_mute_rules(db: Database, rules: Iterable[MuteRule]) -> str:
    return "; ".join(_describe_rule(db, rule) for rule in rules)
