"""An evaluation as one HTML page, with no script and nothing to fetch."""

from importlib.metadata import version

import jinja2

from common import text
from viewfuse.evaluation import figures, plots
from viewfuse.evaluation.run import Evaluation
from viewfuse.offline.scan_output import causes_phrase
from viewfuse.offline.training import summary_lines


def report_html(evaluation: Evaluation) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("viewfuse.evaluation", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    results = figures.named_results(evaluation)
    scans = (take.scan for _, result in results for take in result.takes)
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        results=results,
        top=max(float(scan.scores.max(initial=0)) for scan in scans),
        training=summary_lines(evaluation.model),
        version=version("viewfuse"),
        causes_phrase=causes_phrase,
        figures=figures,
        text=text,
        plots=plots,
    )
