"""Runs the manual's examples on a tiny model, and checks what it lists against the code."""

import inspect
import json
import re
import shlex
from pathlib import Path

import pytest
import typer

import sublens
from sublens.analysis.batch.job import Job
from sublens.analysis.batch.prompts import COLUMNS, prompt_of
from sublens.api.settings import TurnSettings
from sublens.cli.main import app, main
from sublens.protocol.events import Frame
from sublens.protocol.record import Intervention, Thought
from sublens.protocol.requests import Chat
from sublens.protocol.tables import TABLES

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
COMMANDS = typer.main.get_command(app).commands
# These never end, or take long and have tests of their own, so only their arguments are checked.
ONLY_PARSED = {"serve", "replay", "doctor", "paper", "merge"}


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def named(page):
    return {
        word for span in re.findall(r"`([^`]+)`", TEXTS[page].replace("```", "`")) for word in re.findall(r"\w+", span)
    }


@pytest.fixture
def folder(tmp_path, monkeypatch, tiny_folder):
    """A working folder with the files that the manual speaks of, on a machine whose default model is tiny."""
    monkeypatch.setattr("sublens.model.device._default_model", lambda *_: (str(tiny_folder()), "this is a test"))
    monkeypatch.chdir(tmp_path)
    messages = [{"role": "user", "content": "Run the test"}, {"role": "assistant", "content": "It passes"}] * 2
    chats = [json.dumps({"messages": messages, "label": "ab"[line % 2]}) for line in range(12)]
    Path("chat.json").write_text(chats[0])
    Path("chats.jsonl").write_text("\n".join(chats))
    Path("texts.jsonl").write_text(json.dumps({"text": "Rivers run down to the sea, where boats wait. " * 4}))
    return tmp_path


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if blocks(text)])
def test_the_examples_run(page, folder, request):
    names = {"sublens": sublens, "Path": Path, "model": sublens.load(quiet=True)}
    names["turn"] = names["model"].chat("The capital of France", max_tokens=2)
    names["turn"].session.save("session.json")
    for language, code in blocks(TEXTS[page]):
        if language == "python":
            if "localhost:8765" in code:
                code = code.replace("localhost:8765", f"127.0.0.1:{request.getfixturevalue('tiny_server').port}")
            exec(compile(code, page, "exec"), names)
        elif language == "csv":
            Path("facts.csv").write_text(code)
        elif language == "sh":
            for line in re.findall(r"(?:^|-m )sublens (.*)", code, re.MULTILINE):
                run_command(*shlex.split(line, comments=True))


def run_command(name, *arguments):
    COMMANDS[name].make_context(name, list(arguments))
    if name not in ONLY_PARSED:
        with pytest.raises(SystemExit) as stopped:
            main([name, *arguments])
        assert not stopped.value.code


def test_every_flag_that_is_named_exists_and_every_flag_has_help():
    parameters = [parameter for command in COMMANDS.values() for parameter in command.params]
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    pages = (text for name, text in TEXTS.items() if name != "measurements.md")  # That one has the benchmarks' flags.
    ours = (line for text in pages for line in text.splitlines() if "pip " not in line)
    assert {flag for line in ours for flag in re.findall(r"--[a-z][a-z-]+", line)} - flags <= {
        "--help",
        "--nproc-per-node",
    }
    assert [parameter.name for parameter in parameters if not parameter.help] == []


def test_every_public_call_has_a_docstring():
    calls = {name: getattr(sublens, name) for name in sublens.__all__}
    for kind in (sublens.LensedModel, sublens.Session, sublens.Turn):
        calls |= {name: one for name, one in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}
    assert [name for name, call in calls.items() if not inspect.getdoc(call)] == []


def test_the_listed_columns_and_fields_are_the_real_ones():
    listed = re.search(r"The columns of `readings` are (.*?)\. ", TEXTS["cli.md"], re.DOTALL)[1]
    assert tuple(re.findall(r"`(\w+)`", listed)) == TABLES["readings"].columns
    written = Job([prompt_of(1, {"prompt": "a", "answer": "b", "steer": "c"})]).columns
    expected = {
        "cli.md": {*TABLES, *COMMANDS},
        "batch.md": {*COLUMNS, *(column for column in written if not column.startswith("logit_"))},
        "python.md": set(TurnSettings.__annotations__),
        "protocol.md": {*Chat.model_fields, *Frame.model_fields, *Thought.model_fields},
    }
    assert {page: names - named(page) for page, names in expected.items()} == {page: set() for page in expected}
    assert set(Intervention.model_fields) <= named("interventions.md") | named("protocol.md")


def test_every_link_leads_somewhere_and_every_page_is_linked():
    linked = set()
    for name, text in TEXTS.items():
        for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
            target = (PAGES[name].parent / path).resolve() if path else PAGES[name]
            assert target.exists(), (name, path)
            headings = re.findall(r"^#+ (.*)", TEXTS.get(target.name, ""), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ], (name, anchor)
            linked.add(target.name)
    assert linked >= set(PAGES)


def test_the_manual_stays_short():
    assert sum(len(text.split()) for text in TEXTS.values()) <= 16_000
