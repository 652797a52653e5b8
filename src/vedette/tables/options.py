"""The input options. A model stores them, so that `predict` reads new files in the same way."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from vedette.support.arguments import convert_argument
from vedette.support.errors import UserError


@dataclass(frozen=True)
class ReadOptions:
    """How to read inputs. Each field is a command-line option and a keyword of the Python API."""

    label: str | None = field(default=None, metadata={"help": "The class column.", "metavar": "COLUMN"})
    drop: tuple[str, ...] = field(default=(), metadata={"help": "Columns to ignore.", "metavar": "A,B"})
    keep: tuple[str, ...] = field(
        default=(), metadata={"help": "Columns to learn from although they look like identifiers.", "metavar": "A,B"}
    )
    dataset: str | None = field(default=None, metadata={"help": "A known layout, such as nsl-kdd.", "metavar": "NAME"})
    benign: tuple[str, ...] = field(
        default=(), metadata={"help": "The benign classes, if not normal, benign or 0.", "metavar": "A,B"}
    )
    labels: Path | None = field(
        default=None, metadata={"help": "Labels for captures: rows of start,end,address,label.", "metavar": "FILE"}
    )
    per_class: int | None = field(
        default=None, metadata={"help": "Read only a random N rows of each class of a table or log.", "metavar": "N"}
    )

    def __post_init__(self) -> None:
        """Convert the forms that callers and stored models use: `"a,b"` or a list for a tuple, a string for a path."""
        for name in ("drop", "keep", "benign"):
            value = getattr(self, name)
            parts = () if value is None else value.split(",") if isinstance(value, str) else value
            parts = parts if isinstance(parts, Iterable) else [parts]
            object.__setattr__(self, name, tuple(str(part).strip() for part in parts if str(part).strip()))
        if self.label is not None:
            object.__setattr__(self, "label", str(self.label))
        if self.labels is not None:
            object.__setattr__(self, "labels", Path(convert_argument("labels", self.labels, str | Path)))
        object.__setattr__(self, "dataset", convert_argument("dataset", self.dataset, str | None))
        object.__setattr__(self, "per_class", convert_argument("per_class", self.per_class, int | None))
        if self.per_class is not None and self.per_class < 1:
            raise UserError(f"--per-class is {self.per_class}. Expected 1 or more rows.")
