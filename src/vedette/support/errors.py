"""The exception that is shown to users without a traceback."""

from importlib.util import find_spec


class UserError(Exception):
    """An error that the user can correct. The message gives the value, the expectation and the remedy."""


def require_extra(extra: str, module: str, feature_name: str) -> None:
    """Raise UserError for `feature_name` unless `module`, from the optional dependency group `extra`, is installed."""
    if find_spec(module) is None:
        raise UserError(
            f"{feature_name} needs the '{extra}' extra. In Vedette's source directory, run: pip install '.[{extra}]'"
        )
