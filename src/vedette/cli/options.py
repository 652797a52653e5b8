"""The arguments and options that several commands share, and the Typer settings of all commands."""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from typer.core import TyperCommand, TyperOption

from vedette.support.errors import UserError

JsonFlag = Annotated[bool, typer.Option("--json", description="Print the result as one JSON object.")]
ModelDirectory = Annotated[
    Path, typer.Option("--model", metavar="DIR", description="The detector directory that train wrote.")
]
DetectorDirectory = Annotated[Path, typer.Argument(metavar="DIR", description="A detector or site directory.")]
CsvFile = Annotated[Path, typer.Option("--out", metavar="FILE.csv", description="The file to write.")]
IgnoredServices = Annotated[
    list[str] | None, typer.Option(metavar="HOST:PORT", description="Ignore traffic to this service. Repeatable.")
]


def create_option(metavar: str, description: str, *names: str) -> Any:
    """Return an option whose help does not show its default. `names` replace the flag derived from the parameter."""
    return typer.Option(*names, metavar=metavar, description=description, show_default=False)


class _StrictCommand(TyperCommand):
    """A command that rejects a repeated single-value option. By default the parser silently keeps the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise UserError(f"{option.opts[0]} was given {count} times, and takes one value. Give it once.")
        return super().parse_args(ctx, args)


class _StrictTyper(typer.Typer):
    def command(self, name: str | None = None, **settings: Any) -> Any:
        return super().command(name, cls=_StrictCommand, **settings)


def create_group(description: str | None = None) -> typer.Typer:
    """Return an empty command group. Its help is plain text, because Rich takes longer to import than the whole CLI."""
    return _StrictTyper(
        description=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def _create_parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    """Return the keyword parameter from which Typer derives the option for `field`."""
    is_list = get_origin(field.type) is tuple
    value_type = field.metadata.get("type", list[str] | None if is_list else field.type)
    option = typer.Option(description=field.metadata["help"], metavar=field.metadata.get("metavar"))
    default = None if is_list else field.default
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[value_type, option]
    )


def _parse_value(field: dataclasses.Field[Any], value: Any) -> Any:
    """Return the command-line `value` for `field`. For a tuple field, split its comma-separated strings."""
    if get_origin(field.type) is not tuple:
        return value
    return tuple(part.strip() for part in ",".join(value).split(",") if part.strip()) if value else field.default


def add_dataclass_options(*option_classes: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds an option for each field of `option_classes` with "help" in its metadata.

    The command receives them as `**options`. A tuple field is given as `A,B` or repeated, and arrives as a tuple of
    strings.
    """
    fields = {
        field.name: field
        for option_class in option_classes
        for field in dataclasses.fields(option_class)
        if "help" in field.metadata
    }

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            options = {name: _parse_value(field, arguments[name]) for name, field in fields.items()}
            command(**arguments | options)

        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.kind is not parameter.VAR_KEYWORD]
        parameters += map(_create_parameter, fields.values())
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command
