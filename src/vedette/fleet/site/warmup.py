"""Filling the kernel cache for a site's watch loop, from the worker process.

Compilation allocates about 250 MB that is never released, and would block packet processing while it runs.
"""

from contextlib import suppress
from pathlib import Path

from vedette.capture import live
from vedette.detect.detectors import Detectors
from vedette.detect.engine import BaselineLearner
from vedette.detect.scoring import validate_flow_model
from vedette.learn.model import Model
from vedette.meter.records import Records
from vedette.meter.stream import FlowStream
from vedette.support.errors import UserError


def warm_up_meter() -> None:
    live.compile_ring_kernel()
    FlowStream((), is_live=True).compile_kernels()


def warm_up_detectors(directory: Path, model: Model | None) -> None:
    """Compile the baseline's and `model`'s kernels by processing two blank records."""
    records, learner = Records.create_blank(2), BaselineLearner()
    records.features[:] = 0
    learner.add_records(records)
    with suppress(UserError):  # The watch loop reports a model that was not trained on flow records.
        if model:
            validate_flow_model(model, directory)
        Detectors(learner.build_baseline(), model).process_batch(records)
