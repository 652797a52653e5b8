"""The operator's verdict on one incident describes the next incident like it, and no other."""

import vedette
from tests.detect import plant
from tests.detect.plant import BROKER, CAMERA, EVENT_TIME, PLC, PUMP, SENSOR


def watch_events(directory, name, *events):
    capture = plant.write_traffic_capture(directory.parent / name, plant.build_routine_traffic(), *events)
    result = vedette.watch(capture, directory)
    return {
        incident.headline.kind: vedette.incidents.show(directory, id_) for id_, incident in result.incidents.items()
    }


def test_verdicts_transfer_to_similar_incidents_only(tmp_path):
    directory = tmp_path / "site"
    training_capture = plant.write_traffic_capture(tmp_path / "training.pcap", plant.get_training_traffic())
    vedette.train(training_capture, directory)
    first = watch_events(directory, "first.pcap", plant.build_port_scan(EVENT_TIME, CAMERA, PLC))
    vedette.incidents.confirm(directory, first["port-scan"]["id"], "reconnaissance")
    vedette.train(training_capture, directory)

    scan = plant.build_port_scan(EVENT_TIME + 100, SENSOR, BROKER)
    second = watch_events(directory, "second.pcap", scan, plant.build_modbus_write(EVENT_TIME + 400, CAMERA, PUMP))
    names = {kind: incident["attack_name"] for kind, incident in second.items()}
    assert names == {"port-scan": "reconnaissance", "first-write": None}
    assert second["port-scan"]["source"] == SENSOR.ip
