"""The recipe for adding an output type, applied to a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import vedette
from tests.incidents import write_settings

SINK_MODULE = '''"""The `spool` output: writes each alert to its own JSON file in a directory."""

import json
import uuid

from vedette.alerting.sink import Rejections, Sink
from vedette.settings.outputs import SpoolOutput
from vedette.storage.outbox import Alert


class SpoolSink(Sink):
    def __init__(self, output: SpoolOutput) -> None:
        self.directory = output.directory

    def send_alerts(self, alerts: list[Alert]) -> Rejections:
        for alert in alerts:
            (self.directory / f"{uuid.uuid7()}.json").write_text(json.dumps(alert))
        return {}


def create_sink(output: SpoolOutput) -> Sink:
    return SpoolSink(output)
'''

REGISTRATION = """class SpoolOutput(_BaseOutput):
    type: Literal["spool"]
    directory: FilePath

    @property
    def destination(self) -> str:
        return str(self.directory)


OutputSettings = SpoolOutput | """

SAVE_INCIDENTS = """
import sys
from tests.incidents import make_incident, save_incidents
save_incidents(sys.argv[1], *map(make_incident, sys.argv[2:]))
"""


def run_python(import_root, *arguments):
    """Run Python with the `vedette` package in `import_root`, and return its standard output."""
    environment = os.environ | {"PYTHONPATH": f"{import_root}{os.pathsep}{Path(__file__).parents[2]}"}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


def test_new_output_type_needs_one_module_and_one_registration(tmp_path):
    package = shutil.copytree(Path(vedette.__file__).parent, tmp_path / "vedette")
    (package / "alerting" / "sinks" / "spool.py").write_text(SINK_MODULE)
    registry = package / "settings" / "outputs.py"
    registry.write_text(registry.read_text().replace("OutputSettings = ", REGISTRATION))
    site, spool = tmp_path / "site", tmp_path / "site" / "alerts"
    write_settings(site, '[outputs.archive]\ntype = "spool"\ndirectory = "alerts"')

    run_python(tmp_path, "-c", SAVE_INCIDENTS, site, "a", "b")  # The directory is missing, so both alerts stay queued.
    spool.mkdir()
    run_python(tmp_path, "-c", SAVE_INCIDENTS, site, "c")
    run_python(tmp_path, "-m", "vedette", "outputs", "test", site)

    alerts = [json.loads(path.read_text()) for path in spool.iterdir()]
    assert sorted(alert["alert"]["metadata"]["incident"] for alert in alerts) == [["0"], ["1"], ["2"], ["3"]]
    (status,) = json.loads(run_python(tmp_path, "-m", "vedette", "outputs", "status", site, "--json"))["outputs"]
    assert (status["type"], status["to"], status["delivered"], status["waiting"]) == ("spool", str(spool), 3, 0)


def test_eve_file_without_settings_does_not_import_pydantic(tmp_path):
    script = """
import sys
import vedette.api.watch
from vedette.alerting.dispatch import Dispatcher
Dispatcher(sys.argv[1], sys.argv[2]).close()
print("pydantic" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path, tmp_path / "eve.json"]).strip() == b"False"
