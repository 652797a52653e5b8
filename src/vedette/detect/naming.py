"""Adds to each incident the class of example incidents that it resembles."""

from collections import OrderedDict
from dataclasses import replace

from vedette.detect.correlation.correlator import IncidentUpdate
from vedette.detect.incident import Severity
from vedette.detect.incident_features import build_example
from vedette.detect.kinds import KIND_SPECS
from vedette.learn.prototypes import Prototypes, Resemblance

MAX_NAMED_INCIDENTS = 1 << 14


class IncidentNamer:
    """Names the incidents of one watch. An incident keeps its name until its headline kind changes."""

    def __init__(self) -> None:
        self.prototypes: Prototypes | None = None
        self._named: OrderedDict[tuple[str, int], Resemblance] = OrderedDict()  # By incident key and headline kind.

    def name_incident(self, update: IncidentUpdate) -> IncidentUpdate:
        """Return `update` with its incident's resemblance. It raises an alert if the incident has just been named.

        An incident that resembles normal ones gets low severity, unless a rule has identified an attack in it.
        """
        incident = update.incident
        if self.prototypes is None or (example := build_example(incident)) is None:
            return update
        key, resemblance = (incident.key, example.kind), self.prototypes.find_resemblance(example.features)
        attack_name, raises_alert = resemblance and resemblance.attack_name, update.raises_alert
        if previous := self._named.get(key):
            self._named.move_to_end(key)
            if resemblance is None or attack_name != previous.attack_name:
                resemblance = previous
            self._named[key] = resemblance
        elif resemblance is None:
            return update
        elif attack_name:
            self._named[key], raises_alert = resemblance, True
            if len(self._named) > MAX_NAMED_INCIDENTS:
                self._named.popitem(last=False)
        headline = incident.headline
        if raises_alert and not update.raises_alert:
            headline = replace(headline, time=max(headline.time, incident.end))
        if resemblance.attack_name is None and KIND_SPECS[example.kind].is_generic:
            headline = replace(headline, severity=Severity.LOW)
        incident = replace(
            incident,
            findings=[headline, *incident.findings[1:]],
            attack_name=resemblance.attack_name,
            similarity=resemblance.similarity,
        )
        return IncidentUpdate(incident, update.records, raises_alert)
