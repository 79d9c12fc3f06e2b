"""The commands where nothing is UTF-8: files default to ASCII, and the console is that of Windows in the West."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.server import ROOT

TEXT = "Café 猫 🙂"
_NOT_UTF8 = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "cp1252"}
# One process for them all, since torch takes seconds to import.
_SCRIPT = """
import json, sys, warnings
warnings.filterwarnings("error", category=EncodingWarning, module="sublens")
from sublens.cli.main import main
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as end:
        assert not end.code, (arguments, end.code)
"""


@pytest.fixture(scope="module")
def outcome(tiny_folder, tmp_path_factory):
    """The folder that the commands ran in, and what they printed."""
    folder = tmp_path_factory.mktemp("console")
    (folder / "corpus.txt").write_text(f"{TEXT} " * 20, encoding="utf-8")
    (folder / "set.json").write_text(f'[{{"prompt": "{TEXT}", "intermediates": ["Paris", "猫"]}}]', encoding="utf-8")
    (folder / "prompts.csv").write_text(f"prompt,watch\n{TEXT},猫\n", encoding="utf-8")
    model = ["--model", str(tiny_folder()), "--device", "cpu"]
    loaded = [*model, "--lens", "lens.pt", "--no-compile"]
    turn = ["run", TEXT, *loaded, "--max-tokens", "3", "--vocabulary", "tokens", "--watch", "猫"]
    commands = [
        ["--help"],
        ["lenses"],
        ["fit", *model, "--method", "quick", "--corpus", "corpus.txt", "--out", "lens.pt"],
        ["eval", "--prompts", "set.json", *model, "--lens", "lens.pt"],
        [*turn, "--swap", "France:Italy", "--sweep"],
        [*turn, "--out", "turn.json"],
        ["export", "turn.json", "--out", "turn.html"],
        ["export", "turn.json", "--out", "turn.csv"],
        ["batch", "prompts.csv", *loaded, "--out", "batch.csv"],
    ]
    command = [sys.executable, "-X", "warn_default_encoding", "-c", _SCRIPT, json.dumps(commands)]
    environment = os.environ | _NOT_UTF8 | {"PYTHONPATH": str(ROOT)}
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode("cp1252", "replace")
    return folder, ended.stdout.decode("cp1252")


def test_the_console_shows_what_it_can_and_escapes_the_rest(outcome):
    assert "é" in outcome[1] and "\\u732b" in outcome[1]


@pytest.mark.parametrize("name", ["turn.json", "turn.html", "turn.csv", "batch.csv"])
def test_files_are_utf8_all_the_same(outcome, name):
    assert "猫" in (outcome[0] / name).read_text(encoding="utf-8")
