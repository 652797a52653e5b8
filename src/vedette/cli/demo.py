"""`vedette demo`."""

import shlex
import shutil
import sys
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

import typer

import vedette
from vedette.cli.options import create_group
from vedette.cli.printing import print_table

if TYPE_CHECKING:
    from vedette.detect.incident import Finding

app = create_group()

OutputDirectory = Annotated[
    Path, typer.Option(metavar="DIR", description="Where to write the captures, detectors and alerts.")
]

_TRAINING_DESCRIPTIONS = {
    "label-free": "without labels",
    "alone": "on its own labels",
    "federated": "with the other sites",
}


def _describe_detection(attack: str, finding: Finding | None, attack_name: str | None) -> str:
    """Return the table cell that says how `finding` reported `attack`."""
    if finding is None:
        return "missed"
    if attack_name is None:
        return f"caught as {finding.kind}"
    return "recognised" if attack_name == attack else f"taken for {attack_name}"


@app.command("demo")
def run_demo(
    out: OutputDirectory = Path("demo"),
    seed: Annotated[int, typer.Option(ge=0, metavar="N", description="The seed of the generated traffic.")] = 0,
) -> None:
    """Train and watch on synthetic traffic."""
    from vedette.synthetic.demo import WATCHED_SITE
    from vedette.synthetic.sites import SITES

    result = vedette.demo(out, seed)
    print("\nThree sites have each labelled different attacks. All of this traffic is synthetic.\n")
    rows = [(site, SITES[site].description, ", ".join(attacks)) for site, attacks in result.seen.items()]
    print_table(("Site", "Traffic", "Attacks seen"), rows, text_column_count=3)

    attacks = list(result.outcomes["federated"].findings)
    print(f"\nNow the {WATCHED_SITE} meets two attacks that it has never seen:")
    print("  a laptop that often logs in to the server starts to guess passwords there;")
    print("  one controller writes to another.\n")
    outcome_rows = [
        (
            _TRAINING_DESCRIPTIONS[name],
            *(
                _describe_detection(attack, finding, outcome.attack_names[attack])
                for attack, finding in outcome.findings.items()
            ),
            outcome.false_incidents,
        )
        for name, outcome in result.outcomes.items()
    ]
    print_table(("Trained", *attacks, "False incidents"), outcome_rows, text_column_count=1 + len(attacks))

    for name, attack in (("federated", attacks[0]), ("label-free", attacks[1])):
        if finding := result.outcomes[name].findings[attack]:
            labelling_sites = [
                site for site, labels in result.seen.items() if result.outcomes[name].attack_names[attack] in labels
            ]
            attribution = (
                f" (only the {' and the '.join(labelling_sites)} had seen this attack)" if labelling_sites else ""
            )
            print(f"\nTrained {_TRAINING_DESCRIPTIONS[name]}{attribution}:")
            print(fill(f"{finding.sentence}.", 100, initial_indent="  ", subsequent_indent="  "))

    print(f"\nThe alerts are in {out / 'eve.json'}. To open the incidents in the console, run:\n")
    # `make demo` runs a program that is not on the PATH.
    program = sys.argv[0] if Path(sys.argv[0]).stem == "vedette" and not shutil.which("vedette") else "vedette"
    print(f"  {shlex.join([program, 'console', str(result.console)])}")
