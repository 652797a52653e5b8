"""Renders the report as one HTML file, without scripts or external resources."""

import base64

from vedette.studies.plan import Study
from vedette.studies.report.sections import build_case_sections, build_summary_table, iter_conclusions
from vedette.studies.results import StudyResults, TrialResults


def render_page(study: Study, content: StudyResults, results: TrialResults) -> str:
    """Return the HTML for `content`, the content of `results.json`. `results` are its trials with their `costs`."""
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda blob: base64.b64encode(blob).decode()
    environment.filters["thousands"] = "{:,}".format
    return environment.get_template("page.html").render(
        content,
        definition=study,
        claims=build_summary_table(content["summary"]),
        conclusions=list(iter_conclusions(content["summary"])),
        exhibits=list(filter(None, study.build_exhibits(results))),
        case_sections=build_case_sections(study, results),
        warnings=sorted({warning for result in results for warning in result["warnings"]}),
    )
