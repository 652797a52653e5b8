"""The entry point of `--method forest`."""

from vedette.learn.forest.grow import ForestStatistics, grow_forest
from vedette.learn.forest.predict import Forest
from vedette.learn.forest.validation import HistogramValidator, ValidatorFactory
from vedette.learn.run import TrainingRun


def train_forest(run: TrainingRun) -> Forest:
    """Train a forest. After a dropout, the trees are grown again with the same bins and new row samples."""
    federation, options, statistics = run.federation, run.options, ForestStatistics.from_run(run)

    def grow_validated_forest() -> Forest:
        inspector = federation.inspector
        validator = (
            inspector.create_validator()
            if isinstance(inspector, ValidatorFactory)
            else HistogramValidator(statistics.class_counts.max_rows)
        )
        return grow_forest(
            federation, statistics, validator, tree_count=options.trees, depth=options.depth, seed=options.hub_seed
        )

    return federation.retry_on_dropout(grow_validated_forest)
