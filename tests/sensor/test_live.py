"""Learning and watching live, between two network namespaces with a real MQTT broker and a real Modbus server."""

import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from pymodbus.client import ModbusTcpClient

from tests.incidents import read_eve, wait_until
from tests.namespaces import create_host_pair
from tests.needs import require_program, require_root
from tests.sensor.processes import read_until, start_vedette
from vedette.storage.database import open_site_database
from vedette.storage.health import read_health

MODBUS_SERVER = """
import sys
from pymodbus.server import StartTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice
StartTcpServer(SimDevice(1, [SimData(0, 16, datatype=DataType.REGISTERS)]), address=(sys.argv[1], 502))
"""
CLOSED_PORTS = range(2000, 2030)


def is_port_open(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


@contextmanager
def kill_on_exit(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def plant_server(tmp_path):
    """The server host. The test runs in the client's namespace, where a thread keeps polling and publishing."""
    require_root()
    require_program("ip")
    with ExitStack() as stack:
        client, server = stack.enter_context(create_host_pair())
        settings = tmp_path / "mosquitto.conf"
        settings.write_text(f"user root\nlistener 1883 {server.address}\nallow_anonymous true\n")
        for command in (
            (require_program("mosquitto"), "-c", settings),
            (sys.executable, "-c", MODBUS_SERVER, server.address),
        ):
            stack.enter_context(
                kill_on_exit(subprocess.Popen(server.build_command(*command), stderr=subprocess.DEVNULL))
            )
        stack.enter_context(client.enter_namespace())
        wait_until(lambda: is_port_open(server.address, 1883) and is_port_open(server.address, 502))
        master = stack.enter_context(ModbusTcpClient(server.address, timeout=60))
        publisher, stop_event = Client(CallbackAPIVersion.VERSION2), threading.Event()
        publisher.connect(server.address)

        def poll_and_publish():
            while not stop_event.wait(0.2):
                publisher.publish("tank/level", master.read_holding_registers(0, count=4).registers[0])
                publisher.loop(0)
            publisher.disconnect()

        worker = threading.Thread(target=poll_and_publish)
        worker.start()
        stack.callback(worker.join)
        stack.callback(stop_event.set)
        yield server


def test_live_watch_alerts_on_a_first_write_and_a_port_scan_but_not_on_learned_traffic(plant_server, tmp_path):
    directory, eve, command_prefix = tmp_path / "plant", tmp_path / "eve.json", plant_server.build_command()
    arguments = ("train", "--interface", "eth0", "--for", "12s", "--out", directory)
    with kill_on_exit(start_vedette(*arguments, prefix=command_prefix)) as train_process:
        stderr = train_process.communicate()[1]
    assert (train_process.returncode, b"knows 2 devices and 2 conversations" in stderr) == (0, True), stderr

    def get_record_count():
        with open_site_database(directory) as db:
            return read_health(db).values.get("records", 0)

    arguments = ("watch", "--interface", "eth0", "--model", directory, "--eve", eve)
    with kill_on_exit(start_vedette(*arguments, prefix=command_prefix)) as watch_process:
        read_until(watch_process.stderr, "Watching eth0")
        wait_until(lambda: get_record_count() >= 2, 120)
        assert read_eve(eve) == []

        with ModbusTcpClient(plant_server.address, timeout=60) as writer:
            assert not writer.write_register(1, 99).isError()
        assert not any(is_port_open(plant_server.address, port) for port in CLOSED_PORTS)
        wait_until(lambda: eve.read_text().count("\n") >= 2, 120)
        watch_process.terminate()
        assert watch_process.wait() == 0
    alerts = read_eve(eve)
    assert sorted(alert["alert"]["metadata"]["kind"][0] for alert in alerts) == ["first-write", "port-scan"]
    targets = {(alert["dest_ip"], alert["ether"]["dest_mac"]) for alert in alerts}
    assert targets == {(plant_server.address, plant_server.mac)}
