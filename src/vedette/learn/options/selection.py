"""The options of feature selection and class balancing."""

from dataclasses import dataclass, field

from vedette.support.errors import UserError

SELECTORS = ("rfe", "cfs", "pso", "bat", "correlation")
BALANCERS = ("undersample", "smote", "generator")
MAX_SWARM_SIZE = 1_000
MAX_SWARM_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    select: str | None = field(
        default=None, metadata={"help": f"Select features first: {', '.join(SELECTORS)}.", "metavar": "NAME"}
    )
    select_count: int | None = field(
        default=None, metadata={"help": "How many columns rfe and correlation keep. Default: half.", "metavar": "N"}
    )
    swarm_size: int = field(default=10, metadata={"help": "The number of particles or bats.", "metavar": "N"})
    swarm_steps: int = field(default=30, metadata={"help": "The number of swarm iterations.", "metavar": "N"})
    swarm_rows: int = 4_000
    """The approximate number of training rows, over all sites, that a swarm's k-NN uses."""
    balance: str | None = field(
        default=None, metadata={"help": f"Balance each site's classes: {', '.join(BALANCERS)}.", "metavar": "NAME"}
    )

    def get_kept_column_count(self, column_count: int) -> int:
        return self.select_count or (column_count + 1) // 2

    def validate_values(self) -> None:
        """Raise `UserError` if a value is unknown or out of range."""
        for option, value, choices in (("--select", self.select, SELECTORS), ("--balance", self.balance, BALANCERS)):
            if value is not None and value not in choices:
                raise UserError(f"{option} is {value!r}. Choose one of {', '.join(choices)}.")
        if self.select_count is not None and self.select not in ("rfe", "correlation"):
            raise UserError("--select-count goes with --select rfe or correlation; the others find their own count.")
        for option, number, minimum, maximum in (
            ("--select-count", 1 if self.select_count is None else self.select_count, 1, 10**6),
            ("--swarm-size", self.swarm_size, 2, MAX_SWARM_SIZE),
            ("--swarm-steps", self.swarm_steps, 1, MAX_SWARM_STEPS),
            ("swarm_rows", self.swarm_rows, 20, 10**6),
        ):
            if not minimum <= number <= maximum:
                raise UserError(f"{option} is {number!r}. Give a whole number from {minimum} to {maximum:,}.")
