"""Writes the results as one page that needs no other file, as two CSV tables, and as a table for the terminal."""

import base64
import inspect
import io
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, StrictUndefined
from matplotlib import style

from sublens.api.tables import records_of
from sublens.common.files import replacing
from sublens.experiments.charts import STYLE, chart
from sublens.experiments.running import Result
from sublens.experiments.verdicts import RULE, Outcome, doable
from sublens.lens.table import table
from sublens.protocol.events import Hello
from sublens.protocol.tables import csv_header, csv_text
from sublens.protocol.wording import describe_layers

OUTPUTS = ("report.html", "summary.csv", "rows.csv")


def instrument_of(hello: Hello) -> str:
    """Names the model and its lens."""
    return f"{hello.model} with the lens {hello.lens and hello.lens.source}"


def summary_text(results: list[Result]) -> str:
    """Writes the verdicts as a table for the terminal."""
    rows = [["experiment", "trials", "items", "measure", "control", "gain in points", "p", "verdict"]]
    for result in results:
        plan, outcome = result.plan, result.outcome
        shares = (_percent(outcome.value), _percent(outcome.control), _gain(outcome), _p(outcome))
        drawn = f"{len(plan.trials)} of {plan.total}"
        rows.append([plan.experiment.name, drawn, str(outcome.items), *shares, outcome.verdict])
    return table(rows)


def write_report(results: list[Result], hello: Hello, folder: Path) -> Path:
    """Writes the page and the tables into a folder, and returns the page's path."""
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    with style.context(["default", STYLE]):
        sections = [_section(result, hello.band or []) for result in results]
    page = (Environment(autoescape=True, undefined=StrictUndefined).from_string(template)).render(
        hello=hello,
        band=describe_layers(hello.band or []),
        sections=sections,
        counts=Counter(result.outcome.verdict for result in results),
        seed=results[0].plan.seed,
        rule=RULE,
        percent=_percent,
        p=_p,
    )
    summary = pd.DataFrame([_summary_row(result, hello) for result in results])
    rows = pd.DataFrame(
        [{"experiment": result.plan.experiment.name} | row for result in results for row in records_of(result.rows)]
    )
    for name, text in zip(OUTPUTS, (page, _csv(summary), _csv(rows)), strict=True):
        with replacing(folder / name) as stream:
            stream.write(text.encode(errors="backslashreplace"))
    return folder / OUTPUTS[0]


def _section(result: Result, band: list[int]) -> dict[str, Any]:
    plan, outcome, example = result.plan, result.outcome, result.plan.experiment.example
    method, _, departures = (inspect.getdoc(example) or "").partition("\n\n")
    before, _, after = inspect.getsource(example).split('"""', 2)
    image = able = None
    if len(result.rows):
        chart(result, band).savefig(drawing := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None})
        image = base64.b64encode(drawing.getvalue()).decode()
        measured = plan.experiment.measured(result.rows)
        able = doable(measured).trial.nunique() if "able" in measured else None
    about = {"experiment": plan.experiment, "plan": plan, "outcome": outcome, "error": result.error, "able": able}
    code = before.rstrip() + after
    return about | {"gain": _gain(outcome), "image": image, "method": method, "departures": departures, "code": code}


def _summary_row(result: Result, hello: Hello) -> dict[str, Any]:
    plan, experiment = result.plan, result.plan.experiment
    return {
        "experiment": experiment.name,
        **result.outcome._asdict(),
        "measure": experiment.measure,
        "tested": ", ".join(experiment.tested),
        "controls": ", ".join(experiment.controls),
        "trials": len(plan.trials),
        "all_trials": plan.total,
        "seed": plan.seed,
        "tuned": experiment.tuned,
        "error": result.error,
        "model": hello.model,
        "revision": hello.revision,
        "lens": hello.lens and hello.lens.source,
    }


def _csv(rows: pd.DataFrame) -> str:
    return csv_header(rows.columns) + csv_text(row.values() for row in records_of(rows))


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _p(outcome: Outcome) -> str:
    return "" if outcome.p is None else f"{max(outcome.p, 0.001):.3f}"


def _gain(outcome: Outcome) -> str:
    """Writes the gain over the control with its interval, in percentage points."""
    if outcome.value is None or outcome.control is None or outcome.low is None or outcome.high is None:
        return ""
    gain, low, high = (round(100 * one) for one in (outcome.value - outcome.control, outcome.low, outcome.high))
    return f"{gain:+} [{low}, {high}]"
