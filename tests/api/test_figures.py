"""Figures from Python and from `sublens export`."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy
import pytest
from matplotlib.figure import Figure

import sublens
from sublens import plot
from sublens.cli.main import main
from sublens.protocol.events import Done, Frame, Hello, User
from sublens.protocol.record import Thought
from tests.fixtures.samples import ROME, SWAP

ROOT = Path(__file__).parents[2]
MAGIC = {"pdf": b"%PDF", "svg": b"<?xml", "png": b"\x89PNG"}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # Such as a missing glyph, or a layout that collapses.


@pytest.fixture(scope="module")
def swapped():
    return sublens.load_session(SWAP).turns


def written_turn(tokens, words=("spider",)):
    """A turn in Subtext's form, with no positions, in which each token has one of the words."""
    thoughts = [Thought(w=word, p=0.5, d=0.5, prof=[(1, 0.5)]) for word in words]
    frames = [
        Frame(phase="reading", tok=token, thoughts=[thoughts[at % len(words)]] if words else [])
        for at, token in enumerate(tokens)
    ]
    events = [Hello(model="a$b$", n_layers=4, layers=[1, 2]), User(text="".join(tokens)), *frames, Done(text="")]
    return sublens.Session(events).turns[0]


def labels(ticks):
    return [tick.get_text() for tick in ticks]


def text_in(svg):
    return [node.text or "" for node in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


def export(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["export", *map(str, arguments)])
    return stopped.value.code


def test_the_grid_and_the_trace_show_their_tables(model):
    turn = model.read("The cat sat on the mat")
    firsts = turn.grid().query("order == 1 and not template")
    ax = plot.grid(turn, ax=Figure())
    assert sorted(ax.collections[0].get_array().compressed()) == sorted(firsts.p)
    assert len(ax.texts) == len(firsts)
    ranks = turn.watch("the", from_pos=1).pivot(index="layer", columns="pos", values="rank")
    ax = plot.trace(turn, "the", measure="rank", from_pos=1, ax=Figure())
    assert (ax.collections[0].get_array() == ranks.to_numpy()).all()


def test_the_effect_and_the_sweep_show_their_tables(swapped):
    effect, ax = swapped[1].effect(), plot.effect(swapped[1], ax=Figure())
    assert labels(ax.get_yticklabels()) == effect.answer.tolist()
    drawn = {tuple(line.get_xdata()) for line in ax.lines}
    assert {*zip(effect.clean, effect.edited, strict=True)} <= drawn
    assert {*zip(effect.control_min, effect.control_max, strict=True)} <= drawn
    best = swapped[1].sweep("Rome").sort_values("p").iloc[-1]
    change = numpy.log(best.p / (1 - best.p)) - numpy.log(best.clean / (1 - best.clean))
    assert plot.sweep(swapped[1], ax=Figure()).collections[0].get_array().max() == pytest.approx(change)


def test_the_why_shows_its_table(model):
    turn = model.read("The cat sat on the")
    table, ax = turn.why(), plot.why(turn, words=1000, ax=Figure())
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(table.estimate.tolist())
    assert len(table)


def test_what_was_not_recorded_is_not_drawn_as_zero(swapped):
    ax = plot.trace(written_turn(["a", "b"], ["spider", "silk"]), "spider", ax=Figure())
    assert ax.collections[0].get_array().tolist() == [[0.5, None], [None, None]]
    assert "unknown and not zero" in ax.get_label()
    ax = plot.diff(*swapped, ax=Figure())
    assert any(text.get_text().startswith("unknown in") for text in ax.texts)
    assert all(0 not in line.get_xdata() for line in ax.lines if line.get_marker() != "None")


def test_figures_share_a_figure_and_leave_matplotlib_as_it_was(swapped, tmp_path):
    before = dict.copy(matplotlib.rcParams)
    figure = Figure((12, 9), layout="constrained")
    axes = figure.subplots(2, 2).flatten()
    for draw, ax in zip([plot.overview, plot.grid, plot.effect, plot.sweep], axes, strict=True):
        assert draw(swapped[1], ax=ax, caption=ax is axes[0]) is ax
    plot.save(figure, tmp_path / "all.svg")
    assert tuple(figure.get_size_inches()) == (12, 9)
    assert dict.copy(matplotlib.rcParams) == before
    assert " ".join(text_in(tmp_path / "all.svg")).count("SmolLM2-360M-Instruct, revision") == 1


def test_a_figure_with_no_axes_given_is_pyplots(swapped):
    from matplotlib import pyplot

    figure = plot.effect(swapped[1]).figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)


@pytest.mark.parametrize("draw", [plot.overview, plot.grid, lambda turn, ax: plot.trace(turn, "$x^$", ax=ax)])
def test_the_users_text_stays_text(draw, tmp_path):
    turn = written_turn(["$\\bad$", "\x00", "\n", "<b>&", "蜘", "\U00010a00"], ["$x^$", "_low"])
    ax = draw(turn, ax=Figure())
    for form in MAGIC:
        plot.save(ax, tmp_path / f"odd.{form}")
    shown = text_in(tmp_path / "odd.svg")
    assert {"$\\bad$", "<U+0000>", "↵", "<b>&"} <= set(shown)
    assert {"蜘", "<U+8718>"} & set(shown)
    assert "Model: a$b$." in " ".join(shown)


@pytest.mark.parametrize("draw", [plot.overview, plot.grid, lambda turn, ax: plot.trace(turn, "spider", ax=ax)])
def test_a_long_turn_stays_on_a_page_with_labels_that_do_not_collide(draw):
    ax = draw(written_turn([f" word{n}" for n in range(2000)], ["spider", "silk", "fly"]), ax=Figure())
    ax.figure.draw_without_rendering()
    assert (ax.figure.get_size_inches() <= (7, 10)).all()
    points = ax.transData.transform([(x, 0) for x in sorted(ax.get_xticks())])[:, 0] * 72 / ax.figure.dpi
    assert numpy.diff(points).min() >= 7


@pytest.mark.parametrize("tokens", [[], ["a"]])
def test_a_turn_with_no_words_still_has_an_overview(tokens, tmp_path):
    plot.save(plot.overview(written_turn(tokens, []), ax=Figure()), tmp_path / "empty.svg")
    assert "This turn has no recorded words." in text_in(tmp_path / "empty.svg")


@pytest.mark.parametrize("form", MAGIC)
def test_only_a_figure_of_ours_is_replaced(form, tmp_path):
    out = tmp_path / f"figure.{form}"
    assert not export(ROOT / "tests" / "fixtures" / "format-1-session.json", "--out", out)
    assert not export(SWAP, "--out", out, "--figure", "effect")
    assert out.read_bytes().startswith(MAGIC[form])
    Figure().savefig(out)
    theirs = out.read_bytes()
    assert export(SWAP, "--out", out)
    with pytest.raises(sublens.SublensError, match="overwrite=True"):
        plot.save(Figure(), out)
    assert out.read_bytes() == theirs


def test_a_session_saves_the_overview_of_its_last_turn(swapped, tmp_path):
    swapped[0].session.save(tmp_path / "turn.svg")
    assert "Edits: swap France for Italy" in " ".join(text_in(tmp_path / "turn.svg"))


def test_a_figure_that_was_edited_since_is_kept(tmp_path):
    plot.save(Figure(), out := tmp_path / "figure.svg")
    out.write_text(out.read_text().replace("<svg ", '<svg xmlns:inkscape="i" '))
    with pytest.raises(sublens.SublensError, match="not a figure as Sublens writes it"):
        plot.save(Figure(), out)


@pytest.mark.parametrize(
    ("flags", "title"),
    [
        (["--concept", "italy"], "The probability of “italy”"),
        (["--figure", "grid", "--turn", 1, "--from-pos", 14], "The likeliest word"),
        (["--figure", "grid", "--at", "Louvre"], "The likeliest word"),
        (["--figure", "sweep"], "Where the edit matters for “Rome”"),
        (["--figure", "diff"], "The concepts that differ most"),
        (["--figure", "diff", "--against", ROME], "The concepts that differ most"),
    ],
)
def test_the_shell_draws_each_figure(flags, title, tmp_path):
    assert not export(SWAP, "--out", tmp_path / "figure.svg", *flags)
    assert any(line.startswith(title) for line in text_in(tmp_path / "figure.svg"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--turn", 3], "no turn 3"),
        (["--figure", "trace"], "--concept"),
        (["--concept", "zebra"], "neither watched"),
        (["--figure", "effect", "--lens", "logit"], "takes no --lens"),
        (["--figure", "sweep", "--turn", 1], "no sweep"),
        (["--figure", "diff", "--turn", 1], "--against"),
        (["--table", "turns"], "--table is for"),
    ],
)
def test_the_shell_names_what_is_wrong_and_writes_nothing(flags, message, tmp_path, capsys):
    code = export(SWAP, "--out", tmp_path / "figure.pdf", *flags)
    assert code
    assert message in f"{code}{capsys.readouterr().err}"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["subtext-demo-session.json", "neuronpedia-export.json"])
def test_other_peoples_recordings_have_an_overview(name, shared, tmp_path):
    assert not export(shared / "data" / name, "--out", tmp_path / "figure.svg")
    assert {"italy", "comply"} & set(text_in(tmp_path / "figure.svg"))


def test_the_shell_needs_neither_torch_nor_a_window(tmp_path):
    script = (
        "import json, sys\nfrom sublens.cli.main import main\n"
        "try: main(sys.argv[1:])\nfinally: print(json.dumps(list(sys.modules)))"
    )
    command = [sys.executable, "-c", script, "export", SWAP, "--out", tmp_path / "figure.png"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert not {"torch", "matplotlib.pyplot"} & set(json.loads(output.splitlines()[-1]))
