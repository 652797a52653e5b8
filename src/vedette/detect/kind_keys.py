"""Keys that distinguish a classifier's class from a rule with the same name, such as `flood`."""

from vedette.detect.incident import Finding, Incident
from vedette.detect.kinds import KIND_SPECS_BY_NAME

CLASS_PREFIX = "class:"


def get_kind_key(finding: Finding) -> str:
    """Return the key by which findings are grouped, muted and titled.

    It is `finding.kind`, with `CLASS_PREFIX` only where a class name would be ambiguous. Mutes store these keys.
    """
    is_ambiguous = finding.kind in KIND_SPECS_BY_NAME or finding.kind.startswith(CLASS_PREFIX)
    return CLASS_PREFIX + finding.kind if finding.detector == "classifier" and is_ambiguous else finding.kind


def get_kind_title(kind: Finding | str) -> str:
    """Return the rule's title, or the class name, for a finding or for its key from `get_kind_key`."""
    key = get_kind_key(kind) if isinstance(kind, Finding) else kind
    return KIND_SPECS_BY_NAME[key].title if key in KIND_SPECS_BY_NAME else key.removeprefix(CLASS_PREFIX)


def get_incident_title(incident: Incident) -> str:
    """Return the title of the headline's kind, followed by the attack name if `incident` has one."""
    title = get_kind_title(incident.headline)
    return f"{title}, resembles {incident.attack_name}" if incident.attack_name else title
