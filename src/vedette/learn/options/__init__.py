"""The training options. A field with `help` is a flag of `train` and `hub train`; every field is a Python keyword.

The command line imports this package at startup, so it must not import any heavy library.
"""

from dataclasses import dataclass, field, fields
from typing import Any

from vedette.learn.methods import METHODS, NETWORK_METHODS
from vedette.learn.options.boosted import BoostingOptions
from vedette.learn.options.forest import ForestOptions
from vedette.learn.options.networks import NetworkOptions
from vedette.learn.options.selection import SelectionOptions
from vedette.support.arguments import NO_DIFFERENTIAL_PRIVACY, convert_fields
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(NetworkOptions, SelectionOptions, BoostingOptions, ForestOptions):
    method: str = field(default="forest", metadata={"help": f"One of {', '.join(METHODS)}.", "metavar": "NAME"})
    seed: int | None = field(default=None, metadata={"help": "Seeds all randomness.", "metavar": "N"})
    holdout: float = field(
        default=0.1, metadata={"help": "The fraction of rows held out to test the model.", "metavar": "SHARE"}
    )
    screen: bool = field(
        default=False, metadata={"help": "Inspect each site's unmasked replies, and exclude bad sites."}
    )
    novelty: bool | None = None
    """Whether to fit a novelty detector. By default, yes for flow records and for tables with fewer than two classes.
    """

    def __post_init__(self) -> None:
        convert_fields(self)
        if self.method not in METHODS:
            raise UserError(f"There is no method {self.method!r}. Choose one of {', '.join(METHODS)}.")
        if self.seed is not None and not 0 <= self.seed < 2**32:
            raise UserError(f"--seed is {self.seed}. Give a whole number from 0 to {2**32 - 1}.")
        if not 0 <= self.holdout <= 0.5:
            raise UserError(f"--holdout is {self.holdout}. Give a fraction from 0 to 0.5.")
        for group in (NetworkOptions, SelectionOptions, BoostingOptions, ForestOptions):
            group.validate_values(self)
        if self.screen and self.method == "boosted":
            raise UserError(
                "--screen cannot check the gradient sums of --method boosted. "
                "Screen with --method forest, then train without the sites that it excludes."
            )

    def warn_unused_options(self) -> None:
        """Log a warning if an option was set that the method ignores."""
        if "epsilon" in self.get_non_default_values() and self.method in ("forest", "boosted"):
            log.warning(
                "%s has no use for epsilon, which is a constant of Adam. %s", self.method, NO_DIFFERENTIAL_PRIVACY
            )
        for group, methods in (
            (NetworkOptions, NETWORK_METHODS),
            (ForestOptions, ("forest",)),
            (BoostingOptions, ("boosted",)),
        ):
            unused = [
                option.name
                for option in fields(group)
                if "help" in option.metadata and option.name in self.get_non_default_values()
            ]
            if unused and self.method not in methods:
                log.warning(
                    "%s has no use for --%s, which is for %s.",
                    self.method,
                    unused[0].replace("_", "-"),
                    format_list(methods),
                )

    def find_unmasked_option(self) -> str | None:
        """Return the name of an option that needs each site's unmasked reply, or None."""
        if self.screen:
            return "--screen"
        return super().find_unmasked_option() if self.method in NETWORK_METHODS else None

    def get_non_default_values(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, by name."""
        values = {option.name: (getattr(self, option.name), option.default) for option in fields(self)}
        return {
            name: value
            for name, (value, default) in values.items()
            if type(value) is not type(default) or value != default
        }

    @property
    def hub_seed(self) -> int:
        """The seed of the hub's own random choices, which need no secrecy."""
        return self.seed or 0
