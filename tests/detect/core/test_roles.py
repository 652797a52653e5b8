"""The rules give the same findings on any port and transport, whichever peer opened the connection."""

from compression import zstd

import pytest

from fuzz._protocol_samples import SAMPLES, build_s7
from tests.detect import plant
from tests.detect.plant import (
    CAMERA,
    EVENT_TIME,
    HMI,
    PLC,
    TRAINING_START,
    detect_in_records,
    detect_incidents,
    learn_baseline,
    list_headline_kinds,
    meter_traffic,
)
from vedette.detect.baseline import Baseline
from vedette.meter.features import FEATURE_INDEX
from vedette.support.bundle import pack_bundle, unpack_bundle
from vedette.synthetic import messages
from vedette.synthetic.packets import TcpConnection, add_timestamps, build_udp


def get_sample(protocol, operations):
    return next(sample.message for sample in SAMPLES if (sample.protocol, sample.operations) == (protocol, operations))


# The standard port, and the operations of a poll, its response and a command.
EXCHANGES = {
    "modbus": (502, "read_holding_registers", None, "force_listen_only"),
    "dnp3": (20000, "read", "response", "cold_restart"),
    "iec104": (2404, "interrogation", "report", "single_command"),
    "s7": (102, "read_variable", None, "plc_stop"),
    "enip": (44818, "get_attribute", None, "stop"),
    "bacnet": (47808, "read_property", "ack", "reinitialize_device"),
}


def build_session(protocol, start, port=None, *, master=HMI, master_connects=True, has_command=False, poll_count=30):
    """Return packets in which `master` polls the PLC every 2 s, and ends with a command if `has_command`."""
    standard_port, *operations = EXCHANGES[protocol]
    poll, response, command = (get_sample(protocol, name) for name in operations)
    response = messages.build_modbus_response(10) if protocol == "modbus" else response
    port, (client, server) = port or standard_port, (master, PLC) if master_connects else (PLC, master)
    exchange = [(True, poll), (False, response)] * poll_count + [(True, command)] * has_command
    if protocol == "bacnet":
        endpoints = {True: (master, PLC, port, port), False: (PLC, master, port, port)}
        exchange = exchange if master_connects else [(False, get_sample("bacnet", "who_is")), *exchange]
        return add_timestamps(
            [build_udp(*endpoints[from_master], message) for from_master, message in exchange], start, 1
        )
    connection = TcpConnection(client, server, 40_000 + start % 1000, port)
    frames = [*connection.open()]
    frames += [
        (connection.send_request if from_master == master_connects else connection.send_reply)(message)
        for from_master, message in exchange
    ]
    return add_timestamps([*frames, *connection.close()], start, 1)


def summarise_headlines(incidents):
    headlines = [incident.headline for incident in incidents]
    return [(headline.kind, headline.source.address, headline.target.address) for headline in headlines]


def convert_to_first_release(baseline):
    """Return `baseline` as read from the columns that version 0.1.0 stored."""
    header, arrays = unpack_bundle(zstd.decompress(baseline.to_bytes()))
    del arrays["conversations.by_content"]
    return Baseline.from_bytes(zstd.compress(pack_bundle(header, arrays)))


@pytest.mark.parametrize("master_connects", [True, False])
@pytest.mark.parametrize("port", [None, 5020, 50200])
@pytest.mark.parametrize("protocol", EXCHANGES)
def test_commands_and_new_masters_are_attributed_to_the_master(protocol, port, master_connects):
    def build_records(start, **options):
        return meter_traffic(build_session(protocol, start, port, master_connects=master_connects, **options))

    baseline = learn_baseline(
        meter_traffic(
            plant.build_routine_traffic(TRAINING_START, 5)[-30:],
            build_session(protocol, TRAINING_START, port, master_connects=master_connects),
        )
    )
    assert detect_in_records(build_records(EVENT_TIME), baseline) == []
    incidents = detect_in_records(build_records(EVENT_TIME, has_command=True), baseline)
    assert summarise_headlines(incidents) == [("control-command", HMI.ip, PLC.ip)]
    incidents = detect_in_records(build_records(EVENT_TIME, master=CAMERA), baseline)
    assert summarise_headlines(incidents) == [("new-master", CAMERA.ip, PLC.ip)]


@pytest.mark.parametrize("master_connects", [True, False])
def test_known_pair_may_change_which_peer_connects(master_connects):
    baseline = learn_baseline(meter_traffic(build_session("dnp3", TRAINING_START, master_connects=master_connects)))
    records = meter_traffic(build_session("dnp3", EVENT_TIME, master_connects=not master_connects))
    assert detect_in_records(records, baseline) == []


def test_command_from_the_outstation_on_its_masters_connection_is_reported():
    connection = TcpConnection(HMI, PLC, 40_000, 20000)
    frames = [
        *connection.open(),
        connection.send_request(get_sample("dnp3", "read")),
        connection.send_reply(get_sample("dnp3", "cold_restart")),
    ]
    incidents = detect_in_records(
        meter_traffic(add_timestamps(frames, EVENT_TIME)),
        learn_baseline(meter_traffic(build_session("dnp3", TRAINING_START))),
    )
    assert summarise_headlines(incidents) == [("control-command", PLC.ip, HMI.ip)]


def test_controller_that_requests_the_blocks_of_a_download_is_not_master():
    connection = TcpConnection(HMI, PLC, 40_000, 102)
    frames = [
        *connection.open(),
        connection.send_request(build_s7(1, b"\x1a")),
        *(connection.send_reply(build_s7(1, b"\x1b")) for _ in range(5)),
    ]
    (incidents,) = detect_in_records(
        meter_traffic(add_timestamps(frames, EVENT_TIME, 5)),
        learn_baseline(meter_traffic(build_session("s7", TRAINING_START))),
    )
    assert {finding.source.address for finding in incidents.findings} == {HMI.ip}


@pytest.mark.parametrize(("protocol", "port"), [("dnp3", 20001), ("bacnet", 47809), ("modbus", 503)])
def test_first_release_baseline_that_could_not_decode_a_port_raises_nothing(protocol, port):
    records = meter_traffic(
        plant.get_training_traffic(), build_session(protocol, TRAINING_START, port, has_command=True, poll_count=200)
    )
    is_on_port = records["service"] == port
    for name in ("application", "src_operations", "dst_operations"):
        records.identity[name][is_on_port] = 0
    for name in (name for name in FEATURE_INDEX if name.startswith("app_")):
        records.features[is_on_port, FEATURE_INDEX[name]] = 0
    session = build_session(protocol, EVENT_TIME, port, has_command=True, poll_count=200)
    assert detect_incidents(session, baseline=convert_to_first_release(learn_baseline(records))) == []
    assert list_headline_kinds(detect_incidents(session, baseline=learn_baseline(records))) != []


def test_first_release_baseline_that_decoded_responses_as_requests_reports_only_new_operations():
    records = meter_traffic(build_session("modbus", TRAINING_START, master_connects=False))
    records.identity["src_operations"], records.identity["dst_operations"] = records["dst_operations"].copy(), 0
    baseline = convert_to_first_release(learn_baseline(records))
    assert detect_in_records(meter_traffic(build_session("modbus", EVENT_TIME, master_connects=False)), baseline) == []
    incidents = detect_in_records(
        meter_traffic(build_session("modbus", EVENT_TIME, master_connects=False, has_command=True)), baseline
    )
    assert summarise_headlines(incidents) == [("control-command", HMI.ip, PLC.ip)]
