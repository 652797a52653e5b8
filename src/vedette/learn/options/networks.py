"""The options of the network methods and their rounds. None selects the method's default."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from vedette.support.arguments import NO_DIFFERENTIAL_PRIVACY
from vedette.support.errors import UserError

ROBUST_RULES = ("clip", "median", "trimmed-mean", "krum")
AGGREGATION_RULES = ("fedavg", "fedprox", "attention", *ROBUST_RULES)

DEFAULT_ROUNDS = 20
MAX_ROUNDS = 10_000
MAX_EPOCHS = 1_000
MAX_BATCH_SIZE = 65_536
MAX_ADAM_EPSILON = 1e-3
"""Far below any privacy budget in use, so that a budget passed as `epsilon` is rejected."""


_UPDATE_OPTIONS = ("aggregate", "site_share", "asynchronous", "round_deadline", "relevance", "evaluate_sites")
_CHOICES = {
    "choose": ("random", "resources", "any-number"),
    "optimiser": ("adam", "sgd"),
    "pooling": ("flatten", "average"),
    "scaling": ("z-score", "min-max", None),
}
_RANGES: dict[str, tuple[type, float, float]] = {
    "rounds": (Integral, 1, MAX_ROUNDS),
    "local_epochs": (Integral, 1, MAX_EPOCHS),
    "learning_rate": (Real, 1e-9, 10),
    "site_share": (Real, 1e-6, 1),
    "target": (Real, 0, 1),
    "round_deadline": (Real, 1e-6, 10**7),
    "proximal": (Real, 0, 1000),
    "relevance": (Real, 0, 1),
    "bad_share": (Real, 0, 0.49),
    "server_epochs": (Integral, 0, MAX_EPOCHS),
    "pretrain_rounds": (Integral, 0, MAX_ROUNDS),
    "validation": (Real, 0, 0.5),
    "batch": (Integral, 1, MAX_BATCH_SIZE),
    "dropout": (Real, 0, 0.9),
    "l2": (Real, 0, 10),
}


def _make_help(metavar: str, text: str, **extra: Any) -> dict[str, Any]:
    return {"help": f"Networks: {text}", "metavar": metavar, **extra}


@dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    rounds: int | None = field(default=None, metadata=_make_help("N", "the number of training rounds.  [default: 20]"))
    local_epochs: int | None = field(
        default=None,
        metadata=_make_help("N", "each site's epochs per round.  [default: 1, and more for small sites]"),
    )
    learning_rate: float | None = field(default=None, metadata=_make_help("RATE", "the optimiser's learning rate."))
    aggregate: str | Callable[..., Any] = field(
        default="fedavg",
        metadata=_make_help("RULE", f"the aggregation rule: {', '.join(AGGREGATION_RULES)}.", type=str),
    )
    """In Python, also a function that maps `rounds.aggregation.Updates` to the change in the weights."""
    site_share: float = field(
        default=1.0, metadata=_make_help("SHARE", "the fraction of the sites that train in each round.")
    )
    target: float | None = field(
        default=None,
        metadata=_make_help("ACCURACY", "stop at this accuracy on validation rows, such as 0.99."),
    )
    choose: str = field(
        default="random",
        metadata=_make_help("HOW", "how to sample those sites: random, resources or any-number."),
    )
    round_deadline: float | None = field(
        default=None,
        metadata=_make_help("SECONDS", "end a round after this time, with the updates received."),
    )
    asynchronous: bool = field(
        default=False, metadata={"help": "Networks: apply each update as it arrives, weighted by its staleness."}
    )

    # Rounds.
    proximal: float | None = None
    """The coefficient of FedProx's proximal term. The default is 0.01 under `fedprox`, and otherwise 0."""
    relevance: float | None = None
    """CMFL's threshold: the fraction of an update's signs that must match the last global change.

    The default is 0.45 under `attention`, and otherwise 0.
    """
    bad_share: float = 0.2
    """The fraction of the sites that `trimmed-mean` and `krum` assume to be malicious."""
    server_epochs: int | None = None
    """Epochs on the hub's rows, if it has any. The default is 5 before round 1, or 20 per round to fine-tune `dbn`."""
    pretrain_rounds: int | None = None
    """Unsupervised rounds. The default is 2 for `dbn` if the hub has no rows, and 50 for `cascade`'s autoencoder."""
    validation: float = 0.1
    """The fraction of the training rows that is reserved for early stopping, with `target` or `cascade`."""
    per_site: bool = True
    """Record per-site metrics in the history, if every site's policy allows it."""
    evaluate_on: Any = None
    """A `Table` of labelled rows on which the hub scores each round's model. It affects only the history."""
    evaluate_sites: bool = False
    """Also score each site's local model on `evaluate_on`. This requires unmasked updates."""

    # Architecture.
    hidden: tuple[int, ...] | None = None
    """The number of units in each dense, LSTM, RBM or cascade layer."""
    filters: tuple[int, ...] = (16, 16)
    """The number of filters in each convolutional layer."""
    kernel: int = 3
    """The width of each filter."""
    pooling: str = "flatten"
    """The operation between the convolutional and dense layers: `flatten`, or global `average` pooling."""
    lstm_inputs: int = 16
    """The number of a row's inputs that the LSTM reads per time step."""
    code_units: int = 25
    """The number of hidden units in `cascade`'s autoencoder."""

    # Local training.
    optimiser: str = "adam"
    """`adam` or `sgd`."""
    epsilon: float = 3e-4
    """Adam's numerical stability constant. It is not a privacy budget.

    It is far above the usual 1e-8, so that a site whose gradients are near zero barely changes the weights.
    """
    batch: int = 100
    """The number of rows per minibatch."""
    dropout: float = 0.0
    """The fraction of hidden activations that are zeroed during training."""
    l2: float = 0.0
    """The coefficient of the L2 penalty on the weight matrices."""
    decay: bool = True
    """Apply cosine decay to the learning rate over the rounds."""
    calibrate: bool = True
    """Adjust each site's logits for the classes that it lacks, and upweight the classes that are rare at all sites."""
    scaling: str | None = None
    """`z-score` (the default) or `min-max`. `dbn` and `gan` always use `min-max`."""
    log_scale: bool = True
    """Take the signed logarithm of numeric features before scaling them."""

    def validate_values(self) -> None:
        """Raise UserError for an invalid value or combination. `Architecture` checks the layer sizes later."""
        if not 1e-12 <= self.epsilon <= MAX_ADAM_EPSILON:
            raise UserError(
                f"epsilon is {self.epsilon!r}. It is the Adam optimiser's numerical stability constant, from 1e-12 to "
                f"{MAX_ADAM_EPSILON}, and not a privacy budget. {NO_DIFFERENTIAL_PRIVACY}"
            )
        for name, (number_type, minimum, maximum) in _RANGES.items():
            value = getattr(self, name)
            is_unset = value is None and getattr(NetworkOptions, name) is None
            if not is_unset and not (isinstance(value, number_type) and minimum <= value <= maximum):  # type: ignore[operator]
                expected_type = "an integer" if number_type is Integral else "a number"
                raise UserError(
                    f"{_format_option_name(name)} is {value!r}. Give {expected_type} from {minimum:g} to {maximum:,}."
                )
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise UserError(
                    f"{_format_option_name(name)} is {value!r}. Choose one of {', '.join(filter(None, choices))}."
                )
        if not callable(self.aggregate) and self.aggregate not in AGGREGATION_RULES:
            raise UserError(
                f"There is no rule {self.aggregate!r}. Give --aggregate one of {', '.join(AGGREGATION_RULES)}."
            )
        if self.asynchronous and (self.aggregate in ROBUST_RULES or getattr(self, "screen", False)):
            raise UserError("Screening compares the updates of a whole round, so it cannot be asynchronous. Drop one.")
        if self.evaluate_sites and self.evaluate_on is None:
            raise UserError("evaluate_sites needs rows to score the sites' models on. Give them as evaluate_on.")
        if getattr(self, "method", None) == "cascade" and (inapplicable := self._find_changed_option(_UPDATE_OPTIONS)):
            raise UserError(
                f"{_format_option_name(inapplicable)} does not apply to cascade, which is trained full-batch."
            )
        if self.target is not None and not self.validation:
            raise UserError("--target needs validation rows, and validation is 0. Give a fraction, such as 0.1.")

    def _find_changed_option(self, names: tuple[str, ...]) -> str | None:
        return next((name for name in names if getattr(self, name) != getattr(NetworkOptions, name)), None)

    def find_unmasked_option(self) -> str | None:
        """Return the name of an option that needs each site's unmasked update, or None if a masked sum suffices."""
        if getattr(self, "screen", False):
            return "--screen"
        if self.aggregate not in ("fedavg", "fedprox"):
            return "An aggregation rule of your own" if callable(self.aggregate) else f"--aggregate {self.aggregate}"
        names = ("asynchronous", "round_deadline", "relevance", "evaluate_sites")
        return next((_format_option_name(name) for name in names if getattr(self, name)), None)


def _format_option_name(name: str) -> str:
    """Return the field `name` as its command-line flag, or unchanged if it is only a Python keyword."""
    is_cli_option = "help" in NetworkOptions.__dataclass_fields__[name].metadata
    return f"--{name.replace('_', '-')}" if is_cli_option else name
