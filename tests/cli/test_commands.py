"""The correspondence between commands and public functions that docs/python-api.md states."""

from typer.main import get_command

from tests.api.public_functions import get_public_functions
from vedette.cli.main import app


def generate_command_names(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from generate_command_names(command, f"{name}.")
        else:
            yield prefix + name


def test_only_outputs_test_has_no_function_of_the_same_name():
    functions = get_public_functions()
    assert set(generate_command_names(get_command(app))) - functions.keys() == {"outputs.test"}
    assert "outputs.send_test" in functions
