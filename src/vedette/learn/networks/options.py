"""Presets of the keyword options that `vedette.learn.options.networks` defines. This module's path is public."""

from typing import Any

TEXTBOOK: dict[str, Any] = {
    "log_scale": False,
    "calibrate": False,
    "decay": False,
    "epsilon": 1e-8,
    "learning_rate": 0.001,
    "local_epochs": 1,
}
"""Option values that disable Vedette's additions to the standard algorithms, for comparison with published work."""
