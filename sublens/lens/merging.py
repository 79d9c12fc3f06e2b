"""The mean of several lens files, weighted by the passages behind each."""

from typing import Any

from sublens.errors import SublensError
from sublens.lens.catalog import same_model
from sublens.lens.fetch import fetch_lens
from sublens.lens.files import LensFile, read_lens_file
from sublens.lens.resolve import kind_of
from sublens.progress import Progress, ignore_progress
from sublens.session.wording import describe_layers


def merge_lenses(specs: list[str], progress: Progress = ignore_progress) -> LensFile:
    """Each spec is a file or an `hf://` address."""
    if len(specs) < 2:
        raise SublensError("Merging takes two or more lenses.")
    lenses: list[tuple[LensFile, int]] = []
    known: dict[str, Any] = {}
    sums: list[str] = []
    for spec in specs:
        fetched = fetch_lens(spec, progress)
        lens, published = read_lens_file(fetched.path), fetched.published
        if fetched.sha256 in sums:
            raise SublensError(
                f"{spec} is the same lens as {specs[sums.index(fetched.sha256)]}, and would count twice."
            )
        if not (count := lens.n_prompts or (published and published.n_prompts)):
            raise SublensError(f"{spec} does not say how many passages it was fitted on, so it cannot be weighted.")
        facts = {key: lens.number(key) for key in ("target_layer", "n_blocks", "skip_first")} | {
            "kind": kind_of(fetched, lens),
            "width": lens.d_model,
            "layers": describe_layers(sorted(lens.matrices)),
            "model": published.model if published else lens.model,
            "model_revision": lens.provenance.get("model_revision") if lens.is_ours else None,
        }
        if published and published.target is not None:
            facts["target_layer"] = published.target
        _check_agreement(spec, facts, known)
        known = {key: value for key, value in facts.items() if value is not None} | known
        lenses.append((lens, count))
        sums.append(fetched.sha256)

    total = sum(count for _, count in lenses)
    matrices = {layer: matrix.float() * (lenses[0][1] / total) for layer, matrix in lenses[0][0].matrices.items()}
    for lens, count in lenses[1:]:
        for layer, matrix in matrices.items():
            matrix.add_(lens.matrices[layer], alpha=count / total)
    provenance = {key: value for key, value in known.items() if key not in ("width", "layers")}
    if lengths := [length for lens, _ in lenses if (length := lens.number("max_seq_len"))]:
        provenance["max_seq_len"] = max(lengths)
    return LensFile(matrices, total, provenance | {"method": "merge", "merged_sha256": sums})


def _check_agreement(spec: str, facts: dict[str, Any], known: dict[str, Any]) -> None:
    for key, ours in facts.items():
        theirs = known.get(key)
        if ours is None or theirs is None or ours == theirs or (key == "model" and same_model(ours, theirs)):
            continue
        # A folder's revision comes from its files' times, so copies of one model differ in it.
        if key != "model_revision" or not any(str(revision).startswith("local-") for revision in (ours, theirs)):
            raise SublensError(f"{spec} cannot be merged with the lenses before it: its {key} is {ours}, not {theirs}.")
