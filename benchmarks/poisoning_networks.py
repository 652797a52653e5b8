"""Attacks on a network's updates, for `benchmarks.poisoning --method dnn`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vedette.federation.worker import TamperHook
from vedette.learn.networks.architecture import DEFAULT_HIDDEN_UNITS
from vedette.support.bundle import Arrays

NOISE_NORM_FACTOR = 10
DRIFT_PER_ROUND = 0.1


def create_update_attack(modify_update: Callable[[np.ndarray, dict[str, Any]], np.ndarray]) -> TamperHook:
    """Return a reply hook that passes each update and its step's arguments through `modify_update`."""

    def tamper_reply(step: str, arguments: dict[str, Any], reply: Arrays) -> Arrays:
        if "change" not in reply:
            return reply
        return reply | {"change": modify_update(reply["change"], arguments).astype(np.float32)}

    return tamper_reply


def create_scaling_attack(seed: int) -> TamperHook:
    """Multiply the update by 100."""
    return create_update_attack(lambda change, _: 100 * change)


def create_noise_attack(seed: int) -> TamperHook:
    """Replace the update with Gaussian noise of `NOISE_NORM_FACTOR` times its norm."""
    rng = np.random.default_rng(seed)
    return create_update_attack(
        lambda change, _: rng.normal(0, NOISE_NORM_FACTOR * np.sqrt(np.mean(change**2)), len(change))
    )


def create_drift_attack(seed: int) -> TamperHook:
    """Add a bias towards class 0, whose norm grows to that of the update over ten rounds."""
    units, classes, rounds = DEFAULT_HIDDEN_UNITS["dnn"][-1], 0, 0

    def modify_update(change: np.ndarray, _: dict[str, Any]) -> np.ndarray:
        nonlocal rounds
        rounds += 1
        bias = np.zeros_like(change)
        bias[-(units + 1) * classes :].reshape(-1, classes)[:] = (np.arange(classes) == 0) - 1 / classes
        return change + bias * min(DRIFT_PER_ROUND * rounds, 1) * np.linalg.norm(change) / np.linalg.norm(bias)

    def tamper_reply(step: str, arguments: dict[str, Any], reply: Arrays) -> Arrays:
        nonlocal classes
        classes = arguments["architecture"]["classes"] if "architecture" in arguments else classes
        return create_update_attack(modify_update)(step, arguments, reply)

    return tamper_reply


ATTACKS = {"scaled": create_scaling_attack, "noise": create_noise_attack, "drift": create_drift_attack}
OPTIONS = {"holdout": 0}
