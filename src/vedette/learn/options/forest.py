"""The forest's options."""

from dataclasses import dataclass, field

from vedette.support.errors import UserError

MAX_TREES = 256
MAX_DEPTH = 64


@dataclass(frozen=True, kw_only=True)
class ForestOptions:
    trees: int = field(default=32, metadata={"help": "The number of trees.", "metavar": "N"})
    depth: int = field(default=24, metadata={"help": "The trees' depth. A level takes one round trip.", "metavar": "N"})

    def validate_values(self) -> None:
        """Raise `UserError` if a value is out of range."""
        for name, value, maximum in (("trees", self.trees, MAX_TREES), ("depth", self.depth, MAX_DEPTH)):
            if not isinstance(value, int) or not 1 <= value <= maximum:
                raise UserError(f"--{name} is {value!r}. Give a whole number from 1 to {maximum}.")
