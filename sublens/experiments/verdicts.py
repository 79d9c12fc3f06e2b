"""Holds the one rule that says whether a finding holds. It compares two conditions on the same items."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats  # type: ignore[import-untyped]

Verdict = Literal["holds", "not shown", "reversed", "not testable", "failed"]

FEWEST_ITEMS = 5
"""With fewer, not even a gain on every item is significant by a sign test."""
LEAST_GAIN = 0.05
LEVEL = 0.05

RULE = (
    f"A finding holds if the measure beats its control on the same items by at least {100 * LEAST_GAIN:.0f} points, "
    f"the 95% interval of that gain is above zero, and a one-sided sign-flip test gives p < {LEVEL}. The six "
    "evaluations use a bootstrap interval and no test. A finding is reversed if all that is true of the control, and "
    "otherwise it is not shown, which on few items says little. Only items whose task the model can do are counted, "
    f"and with fewer than {FEWEST_ITEMS} of those a finding is not testable."
)


class Outcome(NamedTuple):
    """Holds a verdict, and the numbers that it rests on."""

    verdict: Verdict
    items: int = 0
    """How many items were counted."""
    value: float | None = None
    control: float | None = None
    low: float | None = None
    """The ends of the 95% interval of `value` less `control`."""
    high: float | None = None
    p: float | None = None


def doable(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of the trials in which no row says that the model could not do the task."""
    return rows[~rows.trial.isin(rows.trial[rows.able.eq(False)])] if "able" in rows else rows


def paired_outcome(rows: pd.DataFrame, tested: Sequence[str], controls: Sequence[str]) -> Outcome:
    """Compares each item's mean under the tested conditions with its mean under the controls."""
    counted = doable(rows)
    sides = [counted[counted.condition.isin(side)].groupby("item").value.mean() for side in (tested, controls)]
    pairs = pd.concat(sides, axis=1).dropna().to_numpy(float)
    if len(pairs) < FEWEST_ITEMS:
        return Outcome("not testable", len(pairs))
    gains = pairs[:, 0] - pairs[:, 1]
    gain, margin = float(gains.mean()), float(stats.sem(gains) * stats.t.ppf(0.975, len(gains) - 1))
    side = "greater" if gain >= 0 else "less"
    test = stats.permutation_test((gains,), np.mean, permutation_type="samples", alternative=side, random_state=0)
    value, control = pairs.mean(axis=0).tolist()
    return _judged(len(pairs), value, control, max(gain - margin, -1), min(gain + margin, 1), float(test.pvalue))


def evaluation_outcome(rows: pd.DataFrame, tested: Sequence[str], controls: Sequence[str]) -> Outcome:
    """Compares two lenses by the interval that `sublens.evaluate` gave for the best rank over layers."""
    overall = rows[rows.layer == "any"].set_index("condition").to_dict("index")
    lens, control = overall.get(tested[0]), overall[controls[0]]
    if lens is None or lens["n_scored"] < FEWEST_ITEMS:  # The model's own lens may be the logit lens.
        return Outcome("not testable", lens["n_scored"] if lens else 0)
    return _judged(lens["n_scored"], lens["value"], control["value"], lens["over_logit_low"], lens["over_logit_high"])


def sharpness(rows: pd.DataFrame) -> pd.DataFrame:
    """Turns ignition's shares into a row for each trial and layer, whose value is 1 less the transition's width."""
    found, fine = [], np.linspace(0, 1, 201)
    for (item, trial, condition, layer), curve in rows.groupby(["item", "trial", "condition", "layer"], sort=False):
        shares = np.interp(fine, curve.alpha, curve.value)
        span = shares[-1] - shares[0]
        # A layer that prefers neither word, or the wrong one, has no transition to be sharp.
        outside = np.abs((shares - shares[0]) / span - 0.5) >= 0.4 if span > 0 else np.zeros(1)
        found.append((item, trial, condition, layer, outside.mean(), span))
    table = pd.DataFrame(found, columns=["item", "trial", "condition", "layer", "value", "span"])
    spans = table[table.condition == "band"].groupby("trial").span.mean()
    return table.assign(able=table.trial.map(spans) >= 0.5)


def after_first_block(rows: pd.DataFrame) -> pd.DataFrame:
    """Leaves out the first block of capacity's lists, which has no earlier one to be compared with."""
    return rows[rows.block > 0]


def _judged(items: int, value: float, control: float, low: float, high: float, p: float | None = None) -> Outcome:
    is_clear = round(abs(value - control), 9) >= LEAST_GAIN and (p is None or p < LEVEL)
    verdict: Verdict = "holds" if is_clear and low > 0 else "reversed" if is_clear and high < 0 else "not shown"
    return Outcome(verdict, items, value, control, low, high, p)
