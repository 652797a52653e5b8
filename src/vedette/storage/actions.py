"""The operator's actions on incidents. The history is append-only, and an incident's state is derived from it."""

import time
from dataclasses import dataclass

import polars as pl

from vedette.storage import state
from vedette.storage.database import Database, open_transaction, query_scalar
from vedette.storage.evidence import count_records
from vedette.storage.incidents import StoredIncident, get_incident, list_used_labels
from vedette.storage.mutes import Mute, add_mute, build_mute_rules, list_mutes
from vedette.storage.normalization import normalize_line
from vedette.support.errors import UserError
from vedette.tables.class_names import is_benign, normalize_labels

# Only another verdict replaces one of these states, so muting a confirmed attack keeps its label.
VERDICT_STATES = ("confirmed", "learned")
_MUTE_ENDING_STATES = ("muted", "unmuted", "closed")

_SELECT_ACTIONS = """SELECT id, incident, state, label, at, undoes, skipped,
    EXISTS (SELECT 1 FROM actions AS undo WHERE undo.undoes = actions.id) AS undone FROM actions"""


class NotApplicableError(UserError):
    """An action does not apply to an incident. A bulk action skips that incident, and reports `reason`."""

    def __init__(self, incident_id: int, reason: str, remedy: str = "") -> None:
        super().__init__(f"Incident {incident_id} is unchanged: {reason}. {remedy}".rstrip())
        self.reason = reason


@dataclass(frozen=True)
class IncidentAction:
    """One row of an incident's history."""

    id: int
    incident: int
    state: str  # An incident's state, `unmuted` or `undone`. Only `reopen_incident` writes `open`.
    label: str | None
    at: float  # Wall-clock time.
    undoes: int | None  # The id of the action that this one cancels.
    skipped: bool  # It belongs to a bulk action that left this incident unchanged.
    undone: bool

    @property
    def can_undo(self) -> bool:
        return self.state not in ("open", "undone") and not self.undone


def list_actions(db: Database, incident_id: int) -> list[IncidentAction]:
    """Return every action on `incident_id`, oldest first, including undone actions and their undos."""
    rows = db.execute(f"{_SELECT_ACTIONS} WHERE incident = ? ORDER BY id", (incident_id,))
    return [IncidentAction(**{**row, "skipped": bool(row["skipped"]), "undone": bool(row["undone"])}) for row in rows]


def _derive_incident_state(db: Database, incident_id: int) -> None:
    """Recompute the state, label, mute expiry and allowlist rows of `incident_id` from its effective actions."""
    new_state, label = "open", None
    query = "SELECT state, label FROM effective_actions WHERE incident = ? ORDER BY id"
    for action in db.execute(query, (incident_id,)).fetchall():
        if action["state"] == "unmuted":
            new_state = "open" if new_state == "muted" else new_state
        elif action["state"] in VERDICT_STATES or new_state not in VERDICT_STATES:
            new_state, label = action
    muted_until = query_scalar(db, "SELECT until FROM current_mutes WHERE incident = ?", incident_id)
    db.execute(
        "UPDATE incidents SET state = ?, label = ?, muted_until = ?, touched = ? WHERE id = ?",
        (new_state, label, muted_until, time.time(), incident_id),
    )
    db.execute("DELETE FROM allowlist WHERE incident = ?", (incident_id,))
    db.execute("INSERT OR IGNORE INTO allowlist SELECT * FROM derived_allowlist WHERE incident = ?", (incident_id,))
    state.increment_revision(db)


def _insert_action(
    db: Database,
    incident_id: int,
    new_state: str,
    label: str | None = None,
    *,
    undoes: int | None = None,
    skipped: bool = False,
) -> int:
    return query_scalar(
        db,
        "INSERT INTO actions (incident, state, label, at, undoes, ends_mute, skipped) VALUES (?, ?, ?, ?, ?, ?, ?)"
        " RETURNING id",
        *(incident_id, new_state, label, time.time(), undoes, new_state in _MUTE_ENDING_STATES, skipped),
    )


def _apply_action(db: Database, incident_id: int, new_state: str, label: str | None = None) -> int:
    with open_transaction(db):
        action_id = _insert_action(db, incident_id, new_state, label)
        _derive_incident_state(db, incident_id)
        return action_id


def record_skip(db: Database, incident_id: int, requested_state: str) -> None:
    """Record that a bulk action left `incident_id` unchanged."""
    _insert_action(db, incident_id, requested_state, skipped=True)


def _get_active_mute(db: Database, incident_id: int) -> Mute | None:
    return next((mute for mute in list_mutes(db, incident_id) if mute.is_active(time.time())), None)


def are_records_expired(db: Database, stored: StoredIncident) -> bool:
    """Return whether `stored` had flow records, and the store has none of them left."""
    return stored.incident.flows > 0 and count_records(db, stored.id) == 0


# Each action runs in the caller's transaction, and returns its id, or None if the incident is already as requested.


def confirm_incident(db: Database, incident_id: int, label: str) -> int | None:
    """Confirm `incident_id` as the attack `label`. A label that is already in use keeps its first spelling."""
    label = normalize_line(label, "attack's name")
    class_name = normalize_labels(pl.Series("labels", [label]), list_used_labels(db))[0]
    if class_name is None:
        raise UserError("The attack needs a name, such as 'SSH brute force'. Alerts at every site will use it.")
    if is_benign(label) or label.casefold() == "ignore":
        raise UserError(f"{label!r} cannot name an attack. If the traffic is harmless, learn it as normal instead.")
    stored = get_incident(db, incident_id)
    if stored.state != "confirmed" and are_records_expired(db, stored):
        remedy = "Watch its capture again to restore them, and then confirm it."
        raise NotApplicableError(incident_id, "its flow records have expired, so training would learn nothing", remedy)
    return None if stored.label == class_name else _apply_action(db, incident_id, "confirmed", class_name)


def learn_incident(db: Database, incident_id: int, *, override_confirmed: bool) -> int | None:
    """Mark `incident_id` as normal, which activates its allowlist entries.

    A confirmed incident raises NotApplicableError unless `override_confirmed` is set.
    """
    stored = get_incident(db, incident_id)
    if stored.state == "confirmed" and not override_confirmed:
        raise NotApplicableError(
            incident_id, f"it is confirmed as {stored.label}", "To overrule that, learn it by itself."
        )
    return None if stored.state == "learned" else _apply_action(db, incident_id, "learned")


def mute_incident(db: Database, incident_id: int, scope: str = "incident", until: float | None = None) -> int | None:
    """Mute the findings in `scope` until the Unix time `until`, or indefinitely if that is None.

    A second mute of an incident replaces the first until it is undone.
    """
    stored, active_mute = get_incident(db, incident_id), _get_active_mute(db, incident_id)
    rules = build_mute_rules(db, stored.incident, scope)
    if active_mute and (active_mute.rules, active_mute.until) == (rules, until) and stored.state != "open":
        return None
    action_id = _insert_action(db, incident_id, "muted")
    add_mute(db, action_id, rules, until)
    _derive_incident_state(db, incident_id)
    return action_id


def unmute_incident(db: Database, incident_id: int) -> int:
    """End the mute of `incident_id`. Unlike `undo_action`, this restores no earlier mute."""
    get_incident(db, incident_id)
    if _get_active_mute(db, incident_id) is None:
        raise NotApplicableError(incident_id, "it has no mute in force")
    return _apply_action(db, incident_id, "unmuted")


def close_incident(db: Database, incident_id: int) -> int | None:
    """Close `incident_id` without a verdict, and end its mute."""
    stored = get_incident(db, incident_id)
    if stored.state in VERDICT_STATES:
        raise NotApplicableError(incident_id, f"it is {stored.state}", "To close it, undo that first.")
    if stored.state == "closed" and _get_active_mute(db, incident_id) is None:
        return None
    return _apply_action(db, incident_id, "closed")


def reopen_incident(db: Database, incident_id: int) -> None:
    """Reopen `incident_id` if it is closed or muted. Call this when it raises a new alert."""
    if query_scalar(db, "SELECT state FROM incidents WHERE id = ?", incident_id) in ("closed", "muted"):
        _apply_action(db, incident_id, "open")


def undo_action(db: Database, incident_id: int, action_id: int | None = None, *, include_skipped: bool = False) -> int:
    """Cancel the action `action_id`, by default the operator's latest, and return its id.

    With `include_skipped`, the latest may be a bulk action that left `incident_id` unchanged.
    """
    with open_transaction(db):
        get_incident(db, incident_id)
        candidate_ids = [
            action.id
            for action in list_actions(db, incident_id)
            if action.can_undo and action_id in (None, action.id) and (include_skipped or not action.skipped)
        ]
        if not candidate_ids:
            reason = "it has nothing to undo" if action_id is None else "it no longer has that action, which was undone"
            raise NotApplicableError(incident_id, reason)
        _insert_action(db, incident_id, "undone", undoes=candidate_ids[-1])
        _derive_incident_state(db, incident_id)
        return candidate_ids[-1]
