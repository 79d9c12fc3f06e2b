"""Plans which trials to run, runs those that a report's folder does not yet hold, and judges each experiment."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from random import Random

import torch
from pandas import DataFrame

from sublens.api import LensedModel
from sublens.common.errors import SublensError
from sublens.common.files import replacing
from sublens.common.progress import Progress, ignore_progress
from sublens.experiments.catalog import EXPERIMENTS, Experiment
from sublens.experiments.examples import Json
from sublens.experiments.prompt_files import read_prompt_file
from sublens.experiments.trials import subset
from sublens.experiments.verdicts import Outcome, evaluation_outcome, paired_outcome


@dataclass(frozen=True)
class Plan:
    """Holds an experiment with its file's content, and the trials that were drawn out of `total`."""

    experiment: Experiment
    data: Json
    trials: list[Json]
    total: int
    seed: int


@dataclass(frozen=True)
class Result:
    """Holds the rows that an experiment gave, and what they show. `error` says why one failed."""

    plan: Plan
    rows: DataFrame
    outcome: Outcome
    error: str | None = None


def plan_experiments(
    folder: Path, only: Sequence[str] = (), items: Mapping[str | None, int] | None = None, seed: int = 0
) -> list[Plan]:
    """Reads the files and draws the trials. `items` limits them by experiment, and under None for all the others."""
    items = items or {}
    for name in (*only, *items):
        if name is not None and name not in EXPERIMENTS:
            choices = get_close_matches(name, EXPERIMENTS, n=2) or EXPERIMENTS
            raise SublensError(f'There is no experiment "{name[:60]}". Choose from {", ".join(choices)}.')
    chosen = (experiment for name, experiment in EXPERIMENTS.items() if name in only or not only)
    return [_plan(one, folder, items.get(one.name, items.get(None)), seed) for one in chosen]


def _plan(experiment: Experiment, folder: Path, count: int | None, seed: int) -> Plan:
    data, draw = read_prompt_file(folder, experiment.file, experiment.shape), Random(seed)
    try:
        trials = list(experiment.trials(data, draw))
    except KeyError as missing:
        raise SublensError(f"{experiment.file} uses {missing}, and has no entry for it.") from None
    except ValueError as error:
        raise SublensError(f"{experiment.file} has a pair of another length: {error}.") from None
    return Plan(experiment, data, subset(trials, count, draw), len(trials), seed)


class TrialStore:
    """Keeps each finished trial's rows in a file, named by a digest of all that they depend on."""

    def __init__(self, report: Path) -> None:
        self._report = report
        self._folder = report / "trials"
        self._owner = self._folder / "instrument.json"
        self._instrument = ""

    def check(self, outputs: Sequence[str]) -> None:
        """Makes the folder, and refuses one in which the outputs would replace files that Sublens did not write."""
        if not self._owner.exists() and (taken := [name for name in outputs if (self._report / name).exists()]):
            raise SublensError(f"{self._report / taken[0]} is not from an earlier report. Choose another --out.")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SublensError(f"The folder {self._folder} cannot be made: {error.strerror}.") from None

    def claim(self, instrument: str, description: str) -> None:
        """Ties the folder to one model and lens by their digest, and refuses if it holds the results of others."""
        earlier = _read(self._owner)
        if earlier and earlier[0]["instrument"] != instrument:
            raise SublensError(
                f"{self._report} holds results from {earlier[0]['description']}. The model, the lens, their settings "
                "or the version of Sublens is now different. Choose another --out."
            )
        _write(self._owner, [{"instrument": instrument, "description": description}])
        self._instrument = instrument

    def rows(self, model: LensedModel, plan: Plan, trial: Json) -> list[Json]:
        """Returns a trial's rows, and runs it first if they are not kept."""
        inputs = json.dumps([plan.experiment.name, plan.data, trial, plan.seed]).encode()
        name = hashlib.sha256(self._instrument.encode() + inputs).hexdigest()[:24]
        path = self._folder / f"{plan.experiment.name}-{name}.json"
        if (rows := _read(path)) is None:
            with torch.random.fork_rng(devices=[]):  # A random control must not depend on what ran before it.
                torch.default_generator.manual_seed(int(hashlib.sha256(inputs).hexdigest()[:8], 16))
                rows = _write(path, list(plan.experiment.example(model, plan.data, trial)))
        return rows


def run_experiment(model: LensedModel, plan: Plan, store: TrialStore, progress: Progress = ignore_progress) -> Result:
    """Runs one experiment's trials. If any of them fails, the result says so and has no rows."""
    experiment, trials, found = plan.experiment, plan.trials, []
    if experiment.position:
        trials = [{"item": "all", "items": trials, "position": experiment.position}]
    try:
        for number, trial in enumerate(trials):
            progress(experiment.name, number / len(trials))
            found += [{"item": trial["item"], "trial": number} | row for row in store.rows(model, plan, trial)]
        progress(experiment.name, 1)
        if not found:
            return Result(plan, DataFrame(), Outcome("not testable"))
        rows = DataFrame(found).astype({"value": float})
        judge = evaluation_outcome if experiment.position else paired_outcome
        return Result(plan, rows, judge(experiment.measured(rows), experiment.tested, experiment.controls))
    except Exception as error:  # One experiment's failure must not cost the others their results.
        cause = str(error) if isinstance(error, SublensError) else f"{type(error).__name__}: {error}"
        return Result(plan, DataFrame(), Outcome("failed"), cause)


def _read(path: Path) -> list[Json] | None:
    with suppress(OSError, ValueError):  # A trial whose file is missing or damaged is run again.
        return json.loads(path.read_bytes())
    return None


def _write(path: Path, rows: list[Json]) -> list[Json]:
    """Writes rows, and returns them as they will be read back, with NumPy's numbers as plain ones."""
    text = json.dumps(rows, default=lambda number: number.item())
    with replacing(path) as stream:
        stream.write(text.encode())
    return json.loads(text)
