"""The per-kind tables, derived from the rules' declarations, and the functions that dispatch on a hit's kind."""

from collections.abc import Callable, Iterable

from vedette.detect.core.counters import AttackCounter
from vedette.detect.core.hits import Hit
from vedette.detect.core.rule import AttackFamily, KindSpec, Rule
from vedette.detect.core.selector import PacketSelector
from vedette.detect.core.state import MAX_KIND_NUMBER, RETRACTION
from vedette.detect.rules.registry import RULES


def collect_kinds(rules: Iterable[Rule]) -> dict[int, KindSpec]:
    """Return the kinds of `rules` by number. Raise ValueError for a number or a name that is not available."""
    specs: dict[int, KindSpec] = {}
    for spec in sorted((spec for rule in rules for spec in rule.kinds), key=lambda spec: spec.number):
        if spec.number in (*specs, RETRACTION) or not 1 <= spec.number <= MAX_KIND_NUMBER:
            raise ValueError(f"Kind {spec.name!r} needs an unused number up to {MAX_KIND_NUMBER}, not {spec.number}.")
        if any(other.name == spec.name for other in specs.values()):
            raise ValueError(f"Kind {spec.number} needs an unused name, not {spec.name!r}.")
        specs[spec.number] = spec
    return specs


KIND_SPECS = collect_kinds(RULES)
KIND_SPECS_BY_NAME = {spec.name: spec for spec in KIND_SPECS.values() if spec.name}


def _select_kinds(predicate: Callable[[KindSpec], bool]) -> frozenset[int]:
    return frozenset(number for number, spec in KIND_SPECS.items() if predicate(spec))


SCAN_KINDS = _select_kinds(lambda spec: spec.family is AttackFamily.SCAN)
FLOOD_KINDS = _select_kinds(lambda spec: spec.family is AttackFamily.FLOOD)
SYMPTOM_KINDS = _select_kinds(lambda spec: spec.is_symptom)
SHARED_BY_CLIENTS_KINDS = _select_kinds(lambda spec: spec.is_symptom or spec.is_shared_by_clients)
DISRUPTIVE_KINDS = _select_kinds(lambda spec: spec.is_disruptive)
MODEL_KINDS = _select_kinds(lambda spec: spec.detector != "baseline")
ALWAYS_ALLOWLISTED_KINDS = _select_kinds(lambda spec: spec.is_always_allowlisted)


def is_same_family(kind: int, other_kind: int) -> bool:
    return KIND_SPECS[kind].family is not None and KIND_SPECS[kind].family is KIND_SPECS[other_kind].family


def build_selector(hit: Hit, *, any_source: bool = False, any_target: bool = False) -> PacketSelector:
    """Return the selector of the finding that `hit` opened. `any_source` and `any_target` make that end a wildcard."""
    return KIND_SPECS[hit.kind].select_packets(hit, any_source, any_target)


def build_counter(hit: Hit) -> AttackCounter | None:
    """Return the counter of the finding that `hit` opened, or None if its sentence states no count."""
    return KIND_SPECS[hit.kind].build_counter(hit)
