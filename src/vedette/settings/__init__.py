"""A detector directory goes into `load_settings`, and the validated `Settings` of its `vedette.toml` come out.

The file and every key in it are optional. `sections` and `outputs` declare the keys, and `values` their types.
"""

from vedette.settings.load import load_settings
from vedette.settings.sections import Settings

__all__ = ["Settings", "load_settings"]
