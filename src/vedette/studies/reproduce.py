"""`vedette.reproduce`: run a study, and write its results and its report."""

import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from vedette import __version__
from vedette.learn.methods import NETWORK_METHODS
from vedette.learn.options import TrainingOptions
from vedette.studies import STUDIES
from vedette.studies.data import find_dataset_files, prepare_cases
from vedette.studies.plan import REFERENCE_METHODS, ComputeBudget, Study, Trial
from vedette.studies.report.page import render_page
from vedette.studies.report.sections import summarise_claims
from vedette.studies.results import StudyResults, TrialResults
from vedette.studies.runner import capture_warnings, run_trials
from vedette.support.arguments import validate_arguments
from vedette.support.errors import UserError, require_extra
from vedette.support.files import lock_directory, write_atomically
from vedette.support.messages import format_list, log

FORMAT_VERSION = 1


def load_study(name: str) -> Study:
    if name not in STUDIES:
        raise UserError(f"There is no study {name!r}. Choose one of {', '.join(STUDIES)}.")
    return import_module(f"vedette.studies.papers.{name.replace('-', '_')}").STUDY


def _filter_trials(trials: list[Trial], only: Sequence[str]) -> list[Trial]:
    """Return the `trials` that have all the keywords in `only`, and the reference trials of their cases."""
    matching = [trial for trial in trials if set(only) <= set(trial.keywords)]
    if not matching:
        known_keywords = sorted({word for trial in trials for word in trial.keywords})
        raise UserError(
            f"No trial has all the words of --only {','.join(only)}. Their words are {format_list(known_keywords, 80)}."
        )
    cases = {trial.case for trial in matching}
    return [
        trial
        for trial in trials
        if set(only) <= set(trial.keywords) or (trial.method in REFERENCE_METHODS and trial.case in cases)
    ]


@validate_arguments()
def reproduce(
    study: str,
    data: str | Path,
    out: str | Path,
    *,
    full: bool = False,
    tiny: bool = False,
    only: str | Sequence[str] = (),
    rounds: int | None = None,
    local_epochs: int | None = None,
    seed: int = 0,
) -> StudyResults:
    """Run `study`, one of `STUDIES`, on the data sets in the directory `data`. Return the content of `results.json`.

    Writes `results.json` and `report.html` to the directory `out`. Finished trials are cached there, so repeating an
    interrupted call resumes it.

    The default budget uses fewer rows and rounds than the paper. `full` selects the paper's grid, and `tiny` a smoke
    test. `only` keeps the trials that have all its keywords. `rounds` and `local_epochs` override the budget in every
    network trial. `seed` determines the samples, the splits and the training.
    """
    definition, out = load_study(study), Path(out)
    for module in ("optax", "sklearn", "matplotlib"):
        require_extra("studies", module, "reproduce")
    if full and tiny:
        raise UserError("--full and --tiny are two budgets. Give one of them.")
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file. Give a directory for results.json and report.html.")
    TrainingOptions(method="dnn", seed=seed, rounds=rounds, local_epochs=local_epochs)  # Validates the values early.
    budget = ComputeBudget("full" if full else "tiny" if tiny else "reduced")
    overrides = {name: value for name, value in (("rounds", rounds), ("local_epochs", local_epochs)) if value}
    keywords = (only if isinstance(only, str) else " ".join(only)).lower().replace(",", " ").split()
    trials = [
        trial.derive_trial(overrides) if trial.method in NETWORK_METHODS else trial
        for trial in _filter_trials(list(definition.iter_trials(budget)), keywords)
    ]
    files, missing = find_dataset_files(dict.fromkeys(trial.case.dataset for trial in trials), Path(data))
    trials = [trial for trial in trials if trial.case.dataset in files]

    budget_sentences = [f"The {budget.name} budget: {definition.describe_budget(budget)}"]
    budget_sentences += [f"Every network runs with {name} = {value} instead." for name, value in overrides.items()]
    budget_sentences += [f"Only the trials named by {', '.join(keywords)} were run."] if keywords else []
    log.info("%s%s", " ".join(budget_sentences), "" if full else " --full runs the paper's grid.")
    with lock_directory(out, "reproduce"):
        log.info("Reading %s.", format_list(files))
        with capture_warnings():
            splits, datasets = prepare_cases(definition, (trial.case for trial in trials), files, budget, seed)
        for description in datasets.values():
            for caveat in description["caveats"]:
                log.info("%s: %s", description["title"], caveat)
        results, costs = run_trials(trials, splits, budget, seed, out / "trials")
        content: StudyResults = {
            "format": FORMAT_VERSION,
            "version": __version__,
            "study": study,
            "budget": {"name": budget.name, "description": " ".join(budget_sentences)},
            "seed": seed,
            "datasets": datasets,
            "missing": missing,
            "summary": summarise_claims(definition, TrialResults(results)),
            "results": results,
        }
        write_atomically(out / "results.json", json.dumps(content, allow_nan=False).encode(), private=False)
        results_with_costs = TrialResults(
            {**result, "costs": trial_costs} for result, trial_costs in zip(results, costs, strict=True)
        )
        write_atomically(
            out / "report.html", render_page(definition, content, results_with_costs).encode(), private=False
        )
    return content
