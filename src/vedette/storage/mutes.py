"""Mutes: rules that suppress matching findings, indefinitely or until a given time."""

import json
from dataclasses import dataclass, replace

from vedette.detect.incident import Finding, Incident, Party
from vedette.detect.kind_keys import get_kind_key
from vedette.storage.database import Database
from vedette.storage.incident_schema import PARTY_SCHEMA
from vedette.storage.parties import resolve_parties
from vedette.support.errors import UserError
from vedette.support.stored_format import RecordSchema, StoredField

MUTE_SCOPES = {
    "incident": "These findings",
    "pair": "This pair of devices",
    "device": "This sender",
    "kind": "This kind",
}


def _matches_party(party: Party, pattern: Party | None) -> bool:
    """Return whether `party` matches `pattern`, which matches every party if it is None.

    MAC addresses decide if both have one, so a mute survives a new DHCP lease, and a spoofed IP address evades nothing.
    """
    if pattern is None:
        return True
    return party.mac == pattern.mac if party.mac and pattern.mac else party.name == pattern.name


@dataclass(frozen=True)
class MuteRule:
    """Matches the findings that match all three fields. An empty field matches every finding."""

    kinds: tuple[str, ...] = ()
    source: Party | None = None
    target: Party | None = None

    def matches_finding(self, finding: Finding) -> bool:
        if self.kinds and get_kind_key(finding) not in self.kinds:
            return False
        if self.source and self.target and not self.kinds and _matches_party(finding.source, self.target):
            return _matches_party(finding.target, self.source)  # A whole pair is muted in both directions.
        return _matches_party(finding.source, self.source) and _matches_party(finding.target, self.target)


# Stored as a list, so a new field must come last.
MUTE_RULE_SCHEMA = RecordSchema(
    MuteRule,
    {
        "kinds": StoredField("kinds", tuple),
        "source": StoredField("source", PARTY_SCHEMA.decode_list, PARTY_SCHEMA.encode_list),
        "target": StoredField("target", PARTY_SCHEMA.decode_list, PARTY_SCHEMA.encode_list),
    },
)


@dataclass(frozen=True)
class Mute:
    """The rules that one action on one incident created."""

    action: int
    incident: int
    until: float | None  # Wall-clock time.
    rules: tuple[MuteRule, ...]

    def is_active(self, now: float) -> bool:
        return self.until is None or now < self.until


def _build_rule(db: Database, finding: Finding, scope: str) -> MuteRule:
    """Return the rule that mutes `finding` in `scope`, a key of `MUTE_SCOPES`."""
    # A spoofed address is left out of the rule, so that muting the sender cannot silence the address's owner.
    sender, receiver = (
        Party(None if resolved.owner_mac else resolved.party.address, resolved.party.mac)
        for resolved in resolve_parties(db, finding)
    )
    source, target = None if finding.many_sources else sender, None if finding.many_targets else receiver
    if scope == "kind":
        return MuteRule((get_kind_key(finding),))
    if scope == "incident":
        return MuteRule((get_kind_key(finding),), source, target)
    return MuteRule((), source, target if scope == "pair" else None)


def list_mute_scopes(incident: Incident) -> list[str]:
    """Return the scopes that apply to `incident`. `device` needs a single source, and `pair` a single target too."""
    headline = incident.headline
    has_one_source = any(headline.source) and not headline.many_sources
    is_applicable = {
        "device": has_one_source,
        "pair": has_one_source and any(headline.target) and not headline.many_targets,
    }
    return [scope for scope in MUTE_SCOPES if is_applicable.get(scope, True)]


def build_mute_rules(db: Database, incident: Incident, scope: str) -> tuple[MuteRule, ...]:
    """Return the rules that mute `incident` in `scope`. In every scope they match all of its findings."""
    if scope not in (scopes := list_mute_scopes(incident)):
        raise UserError(f"This incident cannot be muted by {scope[:40]!r}. Give one of: {', '.join(scopes)}.")
    headline_rule = _build_rule(db, incident.headline, scope)
    kinds = {(headline_rule.source, headline_rule.target): headline_rule.kinds}
    for finding in (finding for finding in incident.findings if not headline_rule.matches_finding(finding)):
        # Several new devices may answer a scan. Muting the scan must not mute every new device of the site.
        is_side_effect = finding is not incident.headline and get_kind_key(finding) == "new-device"
        rule = _build_rule(db, replace(finding, many_sources=False) if is_side_effect else finding, "incident")
        kinds[rule.source, rule.target] = kinds.get((rule.source, rule.target), ()) + rule.kinds
    return tuple(MuteRule(names, *parties) for parties, names in kinds.items())


def add_mute(db: Database, action_id: int, rules: tuple[MuteRule, ...], until: float | None) -> None:
    rules_json = json.dumps([MUTE_RULE_SCHEMA.encode_list(rule) for rule in rules])
    db.execute("INSERT INTO mutes VALUES (?, ?, ?)", (action_id, until, rules_json))


def list_mutes(db: Database, incident_id: int | None = None) -> list[Mute]:
    """Return the mutes of the site or of `incident_id` that no action has ended, newest first, even if expired."""
    rows = db.execute(
        "SELECT action, incident, until, rule FROM current_mutes"
        " WHERE incident = coalesce(?, incident) ORDER BY action DESC",
        (incident_id,),
    )
    return [Mute(action, number, until, _parse_rules(rules_json)) for action, number, until, rules_json in rows]


def get_mute_history(db: Database, incident_id: int) -> dict[int, Mute]:
    """Return every mute that `incident_id` has had, by action id."""
    query = "SELECT action, until, rule FROM actions JOIN mutes ON action = id WHERE incident = ?"
    rows = db.execute(query, (incident_id,))
    return {action: Mute(action, incident_id, until, _parse_rules(rules_json)) for action, until, rules_json in rows}


def find_muting_incidents(mutes: list[Mute], finding: Finding, now: float) -> list[int]:
    """Return the numbers of the incidents whose mute silences `finding` at `now`."""
    return sorted(
        mute.incident
        for mute in mutes
        if mute.is_active(now) and any(rule.matches_finding(finding) for rule in mute.rules)
    )


def _parse_rules(rules_json: str) -> tuple[MuteRule, ...]:
    return tuple(map(MUTE_RULE_SCHEMA.decode_list, json.loads(rules_json)))
