"""The options of the boosted trees."""

from dataclasses import dataclass, field

from vedette.learn.options.forest import MAX_DEPTH
from vedette.support.errors import UserError

MAX_BOOST_ROUNDS = 1000


@dataclass(frozen=True, kw_only=True)
class BoostingOptions:
    boost_rounds: int = field(default=26, metadata={"help": "The number of boosting rounds.", "metavar": "N"})
    boost_depth: int = field(
        default=6, metadata={"help": "The boosted trees' depth. A level takes one round trip.", "metavar": "N"}
    )

    def validate_values(self) -> None:
        """Raise `UserError` if a value is out of range."""
        for name, value, maximum in (
            ("boost-rounds", self.boost_rounds, MAX_BOOST_ROUNDS),
            ("boost-depth", self.boost_depth, MAX_DEPTH),
        ):
            if not 1 <= value <= maximum:
                raise UserError(f"--{name} is {value!r}. Give a whole number from 1 to {maximum}.")
