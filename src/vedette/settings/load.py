"""Parses and validates `vedette.toml`, and converts validation errors to messages that name the key."""

import difflib
import json
import os
import re
import stat
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pydantic import SecretStr, ValidationError

from vedette.settings.outputs import OutputSettings
from vedette.settings.sections import Settings
from vedette.storage import SETTINGS_FILE
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, log

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

MAX_SETTINGS_BYTES = 1 << 20

_OUTPUT_CLASSES = {get_args(cls.model_fields["type"].annotation)[0]: cls for cls in get_args(OutputSettings)}
_MESSAGES_BY_ERROR_TYPE = {
    "model_type": "expected a table of its own, under a [heading]",
    "dict_type": "expected a table, such as [outputs.NAME] or { name = value }",
    "model_attributes_type": "expected an output's own table: put its keys under [outputs.NAME]",
    "tuple_type": "expected a list in square brackets",
    "string_type": "expected text in quotes",
    "int_type": "expected a whole number, without quotes",
    "float_type": "expected a number, without quotes",
    "string_pattern_mismatch": "expected short names of letters, digits, - and _",
}


def _contains_secret(annotation: object) -> bool:
    return annotation is SecretStr or any(map(_contains_secret, get_args(annotation)))


_SECRET_KEYS = {
    key
    for output_class in _OUTPUT_CLASSES.values()
    for key, field in output_class.model_fields.items()
    if _contains_secret(field.annotation)
}


def _get_sibling_keys(location: tuple[int | str, ...]) -> list[str]:
    """Return the valid keys of the table that contains the key at pydantic's `location`."""
    if location[0] == "outputs":
        return list(_OUTPUT_CLASSES[location[2]].model_fields)
    section_class: Any = Settings
    for name in location[:-1]:
        section_class = section_class.model_fields[name].annotation
    return list(section_class.model_fields)


def _describe_expectation(error: ErrorDetails) -> str:
    """Return the message of `error`, reworded to begin with "expected" where it concerns one value."""
    message = _MESSAGES_BY_ERROR_TYPE.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    return re.sub("^expected (greater|less)", r"expected a value \1", message.replace("Input should be", "expected"))


def _describe_validation_error(error: ErrorDetails) -> str:
    """Return one sentence that names the key, its value unless that may be a secret, and what was expected."""
    location, error_type, value = error["loc"], error["type"], error["input"]
    # Pydantic inserts an output's type after its name, and appends "[key]" if the key itself is invalid.
    parts = [part for depth, part in enumerate(location) if part != "[key]" and (location[0], depth) != ("outputs", 2)]
    key = ".".join(map(str, parts[:3]))[:200]  # Deeper parts are header names, which may be secrets too.
    if error_type == "extra_forbidden":
        valid_keys = _get_sibling_keys(location)
        matches = difflib.get_close_matches(str(location[-1])[:60].lower(), valid_keys, 1)
        advice = f"Did you mean {matches[0]}?" if matches else f"The keys here are {', '.join(valid_keys)}."
        return f"{key}: there is no such key. {advice}"
    if error_type == "missing":
        return f"{key}: this key is missing. Add it."
    if error_type.startswith("union_tag"):
        key, value, expected = f"{key}.type", value.get("type"), f"expected one of {', '.join(_OUTPUT_CLASSES)}"
    else:
        expected = _describe_expectation(error)
    # A URL under the wrong key may contain credentials.
    may_be_secret = _SECRET_KEYS.intersection(parts) or "[key]" in location or re.search("@|://", str(value))
    if isinstance(value, str | int | float) and not may_be_secret:
        return f"{key} = {json.dumps(value, ensure_ascii=False)[:60]}: {expected}."
    return f"{key}: {expected}."


def _parse_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise UserError(
            f"{path} is over {MAX_SETTINGS_BYTES:,} bytes, which is too large for settings. Check the file."
        )
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text, which TOML requires. Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f'{path} is not valid TOML: {error}. A line is key = value, with text in straight "quotes".'
        ) from None


def load_settings(directory: str | Path) -> Settings:
    """Return the settings in the `vedette.toml` of `directory`, or the defaults if there is no such file.

    Relative paths in the file are resolved against `directory`. An invalid file raises `UserError`.
    """
    path = Path(directory) / SETTINGS_FILE
    if not path.exists():
        return Settings()
    document = _parse_toml(path)
    try:
        settings = Settings.model_validate(document, context={"directory": path.parent})
    except ValidationError as error:
        problems = [escape_unprintable(_describe_validation_error(details)) for details in error.errors()[:10]]
        raise UserError(f"In {path}, " + "\nAlso ".join(problems)) from None
    has_secrets = any(_SECRET_KEYS & output.model_fields_set for output in settings.outputs.values())
    if has_secrets and os.name == "posix" and path.stat().st_mode & stat.S_IROTH:
        log.warning("Every user of this machine can read the secrets in %s. Run: chmod 600 %s", path, path)
    return settings
