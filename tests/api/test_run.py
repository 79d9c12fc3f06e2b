import io
import json
import re
import sys
import tempfile

import pytest

import sublens
from sublens.backends.compiler import StepCompiler
from sublens.cli import ledger
from sublens.protocol import files
from sublens.protocol.files import parse_session
from sublens.protocol.turns import Recording
from tests.page.story import HELLO, first_turn, turn
from tests.protocol.cases import encoded

SHORT = ["--max-tokens", 4, "--seed", 1]


def test_the_ledger_has_a_line_for_each_token_from_the_message_on(command, model):
    printed = command("run", "Rome is", "--system", "quiet", "--watch", "Paris,Italy", *SHORT).out
    turn = model.chat("Rome is", system="quiet", watch="Paris", max_tokens=4, seed=1)
    lines = re.findall(r"^(\d+) +(?:read|said) .*? #(\d+) @", printed, re.MULTILINE)
    ranks = turn.watch().groupby("pos")["rank"].min()[turn.recorded.message_start :]
    assert [(int(pos), int(rank)) for pos, rank in lines] == list(ranks.items())
    best = turn.peaks("Paris", lens="logit")["best_rank"][0]
    assert re.search(rf"^Paris +logit +{best} ", printed, re.MULTILINE) and "seed 1" in printed


def test_an_edit_is_shown_and_saved_with_its_controls_and_its_sweep(command, tmp_path):
    edits = ["--swap", "France:China", "--ablate", "Rome", "--strength", 0.5, "--edit-layers", "1-2", "--from-pos", 2]
    arguments = ["The capital of France is", "--raw", *SHORT, *edits, "--controls", 3, "--answer", "Paris", "--sweep"]
    printed = command("run", *arguments, "--out", tmp_path / "s.json").out
    clean, edited = sublens.load_session(tmp_path / "s.json").turns
    assert [(e.op, e.strength, e.layers, e.from_pos) for e in edited.edits] == [
        (op, 0.5, [1, 2], 2) for op in ("swap", "ablate")
    ]
    assert not clean.edits and edited.recorded.user.baseline == clean.recorded.user.turn
    assert edited.effect("Paris", controls=3)["message"][0] in printed and len(edited.sweep("Paris"))
    assert all(part in printed for part in ("Clean:", "Edited:", "3 random edits", "whole"))
    assert re.search(r"every run reading \.\.\..*France is", printed)


def test_nothing_that_is_printed_can_steer_or_break_a_console(command, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="ascii", newline="\n")
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO("\x1b]0;語\x07\x9b2J\u202e\r\r\n".encode()), "cp1252")
    )
    arguments = ["--vocabulary", "tokens", "--watch", "\x1b[31m", "--max-tokens", 60, "--temperature", 9, "--seed", 1]
    command("run", "-", *arguments)
    printed = console.buffer.getvalue().decode()
    assert printed.replace("\n", "").isprintable() and r"\u8a9e" in printed and r"\x1b[31m" in printed


def test_no_compile_is_begun(command, monkeypatch):
    monkeypatch.setattr(StepCompiler, "_start_builder", lambda _: pytest.fail("A builder was started."))
    assert "Reply:" in command("run", "a", *SHORT).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--swap", "France"], "names two words"),
        (["--steer", "Rome", "--edit-at", "Madrid"], "Madrid"),
        (["--steer", "Rome", "--edit-layers", "2-1"], "cannot read"),
        (["--interventions", '[{"op": "melt", "word": "a"}]'], "op"),
        (["--strength", 1], "need --swap"),
        (["--sweep"], "measure an edit"),
        (["--watch", "Caf\udce9"], "no character"),
        (["--top-p", 0], "top_p"),
        (["--raw", "--system", "a"], "no system prompt"),
        (["--out", "no/such/folder.json"], "no folder"),
    ],
)
def test_a_mistake_is_named_before_any_turn_is_run(command, tmp_path, capsys, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        command("run", "a", "--out", tmp_path / "s.json", *arguments)
    assert capsys.readouterr().out == "" and not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["s.json", "s.html", "s.csv"])
def test_an_earlier_run_is_replaced_and_keeps_its_mode(command, tmp_path, name):
    (out := tmp_path / name).touch(0o600)
    mode = out.stat().st_mode
    command("run", "Rome", "--out", out, *SHORT, "--steer", "Paris", "--controls", 0)
    before = out.read_bytes()
    command("run", "Paris", "--out", out, *SHORT)
    assert out.read_bytes() != before and out.stat().st_mode == mode


@pytest.mark.parametrize(
    ("content", "cause"), [(b'{"mine": 1}', "is not a session"), (encoded([HELLO, *first_turn()]), "the only copy")]
)
def test_any_other_file_is_refused_before_the_model_loads(command, tmp_path, content, cause):
    (out := tmp_path / "s.json").write_bytes(content)
    with pytest.raises(SystemExit, match=f"{cause}.*--overwrite"):
        command("run", "Which animal spins webs?", "--out", out, "--model", tmp_path)
    assert out.read_bytes() == content
    command("run", "a", "--out", out, *SHORT, "--overwrite")
    assert sublens.load_session(out).turns[0].text == "a"


def test_its_own_inputs_are_never_replaced(command, tmp_path, monkeypatch):
    (text := tmp_path / "config.json").write_text("Rome is")
    (out := tmp_path / "link.json").symlink_to(text)
    with text.open() as redirected, pytest.raises(SystemExit, match="is standard input itself"):
        monkeypatch.setattr(sys, "stdin", redirected)
        command("run", "-", "--out", out, "--overwrite")
    for flag, path, cause in [("--lens", text, "is the lens itself"), ("--model", tmp_path, "part of the model")]:
        with pytest.raises(SystemExit, match=cause):
            command("run", "a", "--out", out, "--overwrite", flag, path)
    assert text.read_text() == "Rome is"


@pytest.mark.parametrize("mishap", ["a file appears", "the folder goes", "it is too large"])
def test_a_finished_result_is_not_lost_to_a_late_refusal(command, tmp_path, monkeypatch, mishap):
    (out := tmp_path / "folder" / "s.json").parent.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    happen = {
        "a file appears": lambda: out.write_text("mine"),
        "the folder goes": out.parent.rmdir,
        "it is too large": lambda: monkeypatch.setattr(files, "MAX_SESSION_BYTES", 10),
    }
    monkeypatch.setattr(sublens.Session, "add_terrain", lambda session: happen[mishap]())
    with pytest.raises(SystemExit, match="The result is in") as stopped:
        command("run", "Rome is", "--out", out, "--terrain", *SHORT)
    (saved,) = tmp_path.rglob("s-*.json")
    assert str(saved) in stopped.value.code and json.loads(saved.read_bytes())[1]["text"] == "Rome is"
    assert out.read_text() == "mine" if mishap == "a file appears" else not out.exists()


def test_the_ledger_stars_only_what_the_page_calls_never_said():
    readings = {" animal": {word: {4: 0.9} for word in ("animals", "ant", "eight")}}
    events = parse_session(encoded([HELLO, *turn([" animal", " plant"], [" 8"], readings)]), "session")
    printed = ledger.ledger(Recording(events).turns[0], 3, with_template=False)
    assert "animals 0.90 @4, ant* 0.90 @4, eight 0.90 @4" in printed


def test_any_number_of_words_can_be_watched_from_the_start(command, model):
    words = [f"Rome{number}" for number in range(69)] + ["Paris"]
    turn = model.chat("Rome is", watch=words, max_tokens=1, seed=1)
    assert list(turn.frames[0].watch) == list(turn.chat("And", max_tokens=0).frames[0].watch) == words
    later = model.chat("Rome is", max_tokens=1, seed=1).watch(words)
    assert turn.watch()["score"].tolist() == pytest.approx(later["score"].tolist(), abs=2e-3)
    assert re.search(r"^Paris +logit ", command("run", "a", "--watch", ",".join(words), *SHORT).out, re.MULTILINE)
    with pytest.raises(sublens.SublensError, match=r"watch\.70: a word has 1 to 100"):
        model.chat("a", watch=[*words, "a" * 101])


def test_the_verdict_is_about_the_answer_that_was_asked_for(command, model, monkeypatch):
    for module in ("effects", "verdict"):  # No probability of a random model moves by much.
        monkeypatch.setattr(f"sublens.analysis.{module}.LEAST_CHANGE", 0.001)
    monkeypatch.setattr("sublens.analysis.verdict._DAMAGE_NATS", 100)
    edited = model.read("The capital of France is").steer("Rome", strength=5)
    asked = edited.effect("~")
    assert edited.effect()["verdict"][0] != "none" and set(asked["verdict"]) == {"none"}
    arguments = ["--raw", "--max-tokens", 0, "--steer", "Rome", "--strength", 5, "--answer", "~"]
    assert "no answer that was asked for" in asked["message"][0] in command("run", edited.text, *arguments).out
