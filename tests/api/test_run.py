import io
import re
import sys

import pytest

import sublens
from sublens.model.compiled.tuner import Tuner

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
    monkeypatch.setattr(Tuner, "_start_builder", lambda tuner: pytest.fail("A builder was started."))
    assert "Reply:" in command("run", "a", *SHORT).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--swap", "France"], "names two words"),
        (["--steer", "Parisian"], "nearest that are one token"),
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
