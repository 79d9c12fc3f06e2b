import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sublens.common.errors import SublensError
from sublens.lens.catalog import Address, best_published, cached_lenses, catalog, same_model
from sublens.lens.lens import Lens, choose_layers, logit_lens
from sublens.lens.quick import fit as quick_fit
from sublens.lens.resolve import resolve_lens
from sublens.model.loading import load_model
from sublens.protocol.wording import describe_layers
from tests.support.lenses import random_matrices, save_reference_form
from tests.support.tiny import save_tiny_model


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return load_model(
        str(save_tiny_model(tmp_path_factory.mktemp("deep") / "deep", num_hidden_layers=12)), device="cpu"
    )


@pytest.fixture
def resolve(deep, tmp_path):
    def resolve(layers=range(11), width=32, force=False, **fields):
        path = save_reference_form(tmp_path / "lens.pt", random_matrices(layers, width), **fields)
        return resolve_lens(str(path), deep, force=force)

    return resolve


def test_a_file_is_described_without_its_path(resolve, tmp_path):
    lens = resolve()
    assert lens.info.sha256 == hashlib.sha256((tmp_path / "lens.pt").read_bytes()).hexdigest()
    assert (lens.info.source, lens.info.kind, lens.info.approximate) == ("lens.pt", "jlens", False)
    assert (lens.info.n_prompts, lens.info.positions) == (3, (16, 126))
    assert torch.equal(lens.matrix(4), random_matrices(range(11))[4])
    assert lens.matrix(11) is None


def test_a_sparse_lens_is_read_at_its_own_layers(resolve):
    assert choose_layers(None, resolve([2, 4, 6, 8, 9]), 12) == [2, 4, 6, 8, 9]
    with pytest.raises(SublensError, match=r"names 5, but this lens has only 2, 4, 6, 8, 9"):
        choose_layers("4,5", resolve([2, 4, 6, 8, 9]), 12)


@pytest.mark.parametrize("fields", [{}, {"provenance": {"target_layer": 10}}, {"metadata": {"target_layer": -2}}])
def test_an_earlier_target_is_read_directly(resolve, fields):
    lens = resolve(range(10), **fields)
    assert lens.layers == list(range(11))
    assert lens.matrix(10) is None
    assert "into block 10" in lens.info.method


def test_an_identity_at_the_target_is_not_a_sign_of_a_deeper_model(resolve):
    assert resolve(J=random_matrices(range(11)) | {11: torch.eye(32)}).layers == list(range(11))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"width": 16}, "width 16, but deep has width 32"),
        ({"layers": [3, 15]}, "wrong depth"),
        ({"layers": range(12)}, "wrong depth"),
        ({"provenance": {"target_layer": 20}}, "wrong depth"),
    ],
)
def test_a_lens_that_cannot_fit_is_refused_even_when_forced(resolve, arguments, reason):
    with pytest.raises(SublensError, match=reason):
        resolve(**arguments, force=True)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"provenance": {"model": "other/model"}}, "fitted for other/model, not deep"),
        ({"layers": range(5)}, "a model of 6 blocks, and deep has 12"),
        ({"provenance": {"n_blocks": 16}}, "a model of 16 blocks"),
    ],
)
def test_a_lens_of_another_model_is_refused_unless_forced(resolve, arguments, reason):
    with pytest.raises(SublensError, match=f"{reason}.*--force-lens"):
        resolve(**arguments)
    assert resolve(**arguments, force=True).matrix(2) is not None


def test_a_manifest_above_a_local_file_is_checked(deep, tmp_path):
    (tmp_path / "run").mkdir()
    path = save_reference_form(tmp_path / "run/lens.pt", random_matrices(range(11)))
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    (tmp_path / "MANIFEST.json").write_text(json.dumps({"files": [{"path": "run/lens.pt", "sha256": sha256}]}))
    assert resolve_lens(str(path), deep).info.sha256 == sha256
    save_reference_form(path, random_matrices(range(11), seed=1))
    with pytest.raises(SublensError, match=r"MANIFEST\.json does not list"):
        resolve_lens(str(path), deep)
    assert resolve_lens(str(shutil.copy(path, tmp_path / "unlisted.pt")), deep).layers == list(range(11))


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("qick", "does not exist.*auto, quick"),
        (".", "is a folder"),
        ("jpp", "No J"),
        ("hf://a/b", "not a lens address"),
    ],
)
def test_a_spec_that_names_no_lens_says_what_would(deep, spec, reason):
    with pytest.raises(SublensError, match=reason):
        resolve_lens(spec, deep)


@pytest.fixture
def fits(monkeypatch, tmp_path):
    """Counts quick fits, into an empty cache."""
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    real, made = quick_fit.fit_quick, []
    monkeypatch.setattr(quick_fit, "fit_quick", lambda plan, progress: made.append(plan) or real(plan, progress))
    return made


def test_the_quick_lens_is_fitted_once_with_progress_and_called_approximate(tiny_model, fits):
    shares = []
    first = resolve_lens("auto", tiny_model(), progress=lambda message, share: shares.append(share))
    second = resolve_lens("quick", tiny_model())
    assert len(fits) == 1
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, pytest.approx(1))
    assert first.info == second.info
    assert (first.info.source, first.info.kind, first.info.approximate) == ("quick", "quick", True)


def test_launches_at_the_same_moment_share_one_fit(tiny_folder, fits):
    models = [load_model(str(tiny_folder()), device="cpu") for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        assert len({lens.info.sha256 for lens in pool.map(lambda model: resolve_lens("quick", model), models)}) == 1
    assert len(fits) == 1


def test_new_weights_and_a_damaged_cache_each_get_a_new_fit(tmp_path, fits):
    def quick(seed=None):
        if seed is not None:
            save_tiny_model(tmp_path / "model", seed=seed)
        return resolve_lens("quick", load_model(str(tmp_path / "model"), device="cpu")).info.sha256

    first, second = quick(0), quick(1)
    assert first != second
    for lens in cached_lenses():
        lens.path.write_bytes(b"half a file")
    assert (quick(), len(fits)) == (second, 3)


def test_the_listing_shows_published_and_cached_lenses(tiny_model, fits, sublens):
    assert "No quick lens is cached" in sublens("lenses").out
    resolve_lens("quick", tiny_model())
    listed = sublens("lenses").out
    assert all(str(entry.address) in listed for entry in catalog())
    assert f"tiny-llama  {tiny_model().revision}" in listed
    assert sublens("lenses", "--model", "qwen3.5-4b").out.count("hf://") == 6


def test_the_catalog_prefers_the_lens_of_most_passages():
    chosen = best_published("Qwen/Qwen3.5-4B", "jlens")
    assert (chosen.address.revision, chosen.n_prompts, chosen.sha256[:8]) == ("qwen-n1000", 1000, "1f9a8f8f")
    assert best_published("gpt2", "jlens").model == "openai-community/gpt2"
    assert best_published("someone/Qwen3.5-4B", "jlens") is None


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [("Qwen/A", "qwen/a", True), ("/models/a/", "Qwen/A", True), ("./a", "b/a", True), ("x/a", "y/a", False)],
)
def test_model_names(first, second, same):
    assert same_model(first, second) == same


NAME = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9._-]{0,8}", fullmatch=True)
PATH = st.lists(NAME, min_size=1, max_size=3).map("/".join)


@given(owner=NAME, repo=NAME, path=PATH, revision=PATH)
def test_an_address_survives_being_written_out(owner, repo, path, revision):
    address = Address(f"{owner}/{repo}", path, revision)
    assert Address.parse(str(address)) == address


def test_the_default_layers_are_the_nine_depths():
    assert choose_layers(None, logit_lens(32), 32) == [4, 8, 11, 14, 17, 20, 23, 26, 29]
    assert choose_layers(None, Lens(logit_lens(32).info, [0, 15, 30], {}), 32) == [0, 15, 30]
    assert choose_layers("ALL", logit_lens(4), 4) == [0, 1, 2]
    assert choose_layers("3, 1,1", logit_lens(4), 4) == [1, 3]
    assert describe_layers([0, 1, 2, 3, 5, 7, 8]) == "0 to 3, 5, 7, 8"


def test_the_layers_flag_takes_a_range_or_the_band():
    assert [choose_layers(spec, logit_lens(12), 12) for spec in ("2-4, 7", "Band")] == [
        [2, 3, 4, 7],
        [5, 6, 7, 8, 9, 10],
    ]


@given(st.text("0123 ,-.a²", max_size=8))
def test_any_layers_flag_gives_blocks_or_a_message(spec):
    try:
        layers = choose_layers(spec, logit_lens(12), 12)
    except SublensError as error:
        assert "layers" in str(error).lower()
    else:
        assert "-" in spec or layers == sorted({int(part) for part in spec.replace(",", " ").split()})
        assert 0 <= layers[0] <= layers[-1] < 12
