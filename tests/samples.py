"""Small synthetic tables, and simulated sites whose messages are serialized."""

import numpy as np
import polars as pl

from vedette.federation.hub import Federation
from vedette.federation.messages import SiteReply
from vedette.federation.simulation import ALLOW_ALL, SimulatedTransport
from vedette.federation.steps import SiteContext
from vedette.federation.wire import decode_message, encode_message
from vedette.federation.worker import SiteWorker
from vedette.tables.table import Table

SMALL_FOREST = {"trees": 8, "depth": 8}
_CLASS_PROFILES = {"normal": (500, 5, "telemetry"), "dos": (60, 900, "flood"), "scan": (40, 40, "probe")}


def create_traffic_frame(rows=600, classes=("normal", "dos", "scan"), seed=0):
    """Return a labelled data frame whose `classes` are well separated by size, rate and topic."""
    rng = np.random.default_rng(seed)
    labels = [classes[index] for index in rng.permutation(rows) % len(classes)]
    size, rate, topic = zip(*(_CLASS_PROFILES[label] for label in labels), strict=True)
    return pl.DataFrame(
        {
            "size": np.round(size * rng.lognormal(0, 0.1, rows)),
            "rate": np.round(rate * rng.lognormal(0, 0.2, rows), 3),
            "jitter": np.round(rng.random(rows), 4),
            "topic": [name if rng.random() < 0.7 else "status" for name in topic],
            "label": labels,
        }
    )


def create_sample_table(rows=600, classes=("normal", "dos", "scan"), seed=0):
    frame = create_traffic_frame(rows, classes, seed)
    return Table(frame.drop("label"), frame["label"], ("normal",) if "normal" in classes else ())


class SerializingWorker(SiteWorker):
    """A worker whose messages are serialized, as in a fleet. `exchanges` holds each request and its encoded reply."""

    def __init__(self, name, rows, policy=ALLOW_ALL):
        super().__init__(SiteContext(name, rows), policy)
        self.remote_worker = SiteWorker(self.site, policy)
        self.exchanges = []

    def handle_request(self, request):
        blob = self.remote_worker.handle_request_bytes(encode_message(request))
        self.exchanges.append((request, blob))
        return decode_message(SiteReply, blob)


def create_serializing_federation(tables, policy=ALLOW_ALL, conduct=None, **options):
    workers = {name: SerializingWorker(name, rows, policy) for name, rows in tables.items()}
    return Federation(SimulatedTransport(workers, conduct), **{"seed": 0, **options})
