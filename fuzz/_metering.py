"""Shared code of the packet targets. Set NUMBA_DISABLE_JIT=1 to give the fuzzer coverage of the kernels."""

from collections.abc import Iterable

import numpy as np
from numba import config

from vedette.capture.packet import FrameBatch
from vedette.meter.flows import FlowMeter
from vedette.meter.records import Records
from vedette.protocols.pipeline import PacketDecoder

if config.DISABLE_JIT:
    # Emulate Numba records: a field of any name reads as a Python number, and integers wrap on assignment.
    def _get_field(row: np.record, name: str) -> object:
        if name not in np.void.__getattribute__(row, "dtype").fields:
            return np.void.__getattribute__(row, name)
        value = np.void.__getitem__(row, name)
        value = value.astype(np.int64) if isinstance(value, np.uint64) else value
        return value.item() if isinstance(value, np.generic) else value

    def _set_field(row: np.record, name: str, value: object) -> None:
        kind = row.dtype.fields[name][0]
        np.void.__setitem__(row, name, np.uint64(int(value) % 2**64).astype(kind) if kind.kind in "iu" else value)

    np.record.__getattribute__, np.record.__setattr__ = _get_field, _set_field
    np.seterr(over="ignore")


def meter_and_check(batches: Iterable[FrameBatch]) -> None:
    """Assert that each packet is in one valid record or counted as skipped. The flow table is small, so it evicts."""
    decoder, meter = PacketDecoder(), FlowMeter(max_flows=4, seed=1)
    record_batches = [records for frames in batches for records in meter.add_packets(decoder.decode_frames(frames))]
    records = Records.concat([*record_batches, *meter.flush_flows(), meter.drain_records()])
    assert (
        records["src_packets"].sum() + records["dst_packets"].sum() + decoder.skip_counts.total()
        == decoder.packet_count
    )
    assert np.isfinite(records.features).all()
    assert (records.features >= 0).all()
    assert ((records["start"] <= records["end"]) & (records["end"] <= records["time"])).all()
    assert len(records.to_frame()) == len(records)
