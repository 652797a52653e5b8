import io

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.metering import build_sample_frames, create_flow_stream, create_hosts
from vedette import UserError
from vedette.capture.packet import IPV4_PREFIX
from vedette.meter.addresses import format_ip, format_mac, parse_ip, parse_mac
from vedette.meter.formatting import format_ip_column, format_mac_column
from vedette.meter.records import Records
from vedette.synthetic.packets import build_arp, build_ethernet

UINT64_VALUES = st.integers(0, 2**64 - 1)


@pytest.fixture(scope="module")
def records():
    client, server = create_hosts()
    return Records.concat(
        create_flow_stream(
            [*build_sample_frames(), build_arp(client, server), build_ethernet(client.mac, server.mac, 0x8892, b"x")]
        )
    )


@pytest.mark.parametrize("rows", [slice(None), slice(3, 4), slice(0)])
def test_records_round_trip_through_a_frame_and_csv(records, rows):
    selected = records.take(rows)
    frame = selected.to_frame()
    assert frame.schema == records.to_frame().schema
    for table in (frame, pl.read_csv(io.StringIO(frame.write_csv()))):
        parsed = Records.from_frame(table)
        np.testing.assert_array_equal(parsed.identity, selected.identity)
        np.testing.assert_array_equal(parsed.features, selected.features)


def test_tables_of_another_version_or_shape_are_refused(records):
    frame = records.to_frame()
    for table, message in [
        (frame.with_columns(feature_version=99), "feature version 99"),
        (frame.drop("duration", "src_ip"), "lack src_ip, duration"),
        (frame.with_columns(src_ip=pl.lit("invalid")), "altered"),
    ]:
        with pytest.raises(UserError, match=message):
            Records.from_frame(table)


@given(
    st.lists(
        st.tuples(UINT64_VALUES, UINT64_VALUES)
        | st.tuples(st.just(0), st.integers(0, 2**32 - 1).map(IPV4_PREFIX.__or__))
    )
)
def test_an_ip_column_round_trips(pairs):
    hi, lo = np.array(pairs * 2, np.uint64).reshape(-1, 2).T
    assert [parse_ip(text or "::") for text in format_ip_column(hi, lo)] == pairs * 2
    assert [parse_ip(format_ip(*pair)) for pair in pairs] == pairs


@given(st.lists(st.integers(0, 2**48 - 1)))
def test_format_mac_column_agrees_with_format_mac(macs):
    assert format_mac_column(np.array(macs, np.uint64)).to_list() == [format_mac(mac) if mac else None for mac in macs]
    assert [parse_mac(format_mac(mac).upper().replace(":", "-")) for mac in macs] == macs
