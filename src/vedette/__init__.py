"""Vedette: federated network intrusion detection for IoT and industrial gateways.

Each public name is imported on first use, so `import vedette` loads no other module of the package. Type checkers and
editors see the same names as ordinary imports.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "Conduct",
    "UserError",
    "audit",
    "console",
    "demo",
    "devices",
    "evaluate",
    "flows",
    "hub",
    "incidents",
    "load_model",
    "models",
    "outputs",
    "predict",
    "reproduce",
    "rollback",
    "site",
    "train",
    "watch",
]

if TYPE_CHECKING:
    from vedette.api import devices, hub, incidents, outputs, site
    from vedette.api.audit import audit
    from vedette.api.flows import flows
    from vedette.api.models import models, rollback
    from vedette.api.predict import evaluate, predict
    from vedette.api.train import train
    from vedette.api.watch import watch
    from vedette.federation.simulation import Conduct
    from vedette.learn.model import load_model
    from vedette.studies.reproduce import reproduce
    from vedette.support.errors import UserError
    from vedette.synthetic.demo import demo
    from vedette.web.serve import console
else:
    # Hidden from type checkers, which would accept any attribute of a module that has `__getattr__`.
    _DEFINING_MODULES = {
        "Conduct": "vedette.federation.simulation",
        "UserError": "vedette.support.errors",
        "audit": "vedette.api.audit",
        "console": "vedette.web.serve",
        "demo": "vedette.synthetic.demo",
        "evaluate": "vedette.api.predict",
        "flows": "vedette.api.flows",
        "load_model": "vedette.learn.model",
        "models": "vedette.api.models",
        "predict": "vedette.api.predict",
        "reproduce": "vedette.studies.reproduce",
        "rollback": "vedette.api.models",
        "train": "vedette.api.train",
        "watch": "vedette.api.watch",
    }

    def __getattr__(name: str) -> object:
        if name in _DEFINING_MODULES:
            return getattr(import_module(_DEFINING_MODULES[name]), name)
        if name in __all__:  # A group of functions, such as `incidents`.
            return import_module(f"vedette.api.{name}")
        raise AttributeError(f"module 'vedette' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
