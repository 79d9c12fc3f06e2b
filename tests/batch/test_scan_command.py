import json
import os
import shlex
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from sublens import load_session
from sublens.analysis.batch.results import ResultsFile
from sublens.analysis.scan import running
from sublens.cli.main import main
from tests.batch.test_command import rows_of
from tests.batch.test_scan import chat, text
from tests.support.engines import tiny_options
from tests.support.server import free_port

HOSTILE = '=1+1</dd><script>alert("x")</script>\u202e\x1b[2J'
WATCH = ["--watch", "spider", "--watch", "it's <b>={Rome, winter gardens}"]


def write(path, count):
    rows = [{"messages": chat(text(n, 3), text(-n, 2 + n % 5)), "id": f"@{n}", "kind": -(n % 2)} for n in range(count)]
    rows[1] |= {"messages": chat("=", HOSTILE), "id": "<img src=x>"}
    path.write_text("\n".join([*map(json.dumps, rows), "", "{broken"]), encoding="utf-8")
    return path


@pytest.fixture
def chats(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_GROUP_ROWS", 2)
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "my chats.jsonl", 6)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.csv"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.tints = set(), {}, []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if "peak" in (attributes := dict(attributes)).get("class", ""):
            self.tints.append(attributes["title"])

    def handle_data(self, data):
        if data.strip():
            self.texts.setdefault(self.lasttag, []).append(data)


def test_the_table_the_groups_and_the_report(command, chats, out):
    printed = command("scan", chats, *WATCH, "--by", "KIND", "--out", out)
    *rows, bad = rows_of(out)
    assert [row["concept"] for row in rows] == ["spider", "it's <b>"] * 6
    assert not any(
        row[name].startswith(("=", "@", "-")) for row in rows for name in ("context", "token", "id", "group")
    )
    assert bad["error"] in printed.err and "Line 8" in printed.err and "1 of 7" in printed.err
    assert "\x1b" not in printed.out and 'By "KIND", no difference' in printed.out
    assert {row["group"] for row in rows_of(out.with_suffix(".groups.csv"))} <= {"0", "'-1"}
    page = Page(out.with_suffix(".report.html"))
    assert not page.tags & {"script", "img", "link"} and "<img src=x>" in page.texts["bdi"]
    assert "<U+202E>" in "".join(page.texts["span"])
    assert sorted(page.tints) == sorted(f"score {float(r['score']):.1f}, position {r['pos']}" for r in rows)


def test_the_command_of_a_hit_opens_it_at_the_same_score(command, chats, out, tmp_path):
    command("scan", chats.name, *WATCH[2:], "--layers", "0,1", "--out", out)
    for opening in Page(out.with_suffix(".report.html")).texts["code"][:2]:
        arguments = shlex.split(opening.replace("hit.html", "hit.json"))
        with pytest.raises(SystemExit, match="0"):
            main(arguments[1:])
        (hit,) = (row for row in rows_of(out) if row["line"] == arguments[arguments.index("--line") + 1])
        cells = load_session(tmp_path / "hit.json").turns[-1].watch().set_index(["pos", "layer"])
        assert cells.score[int(hit["pos"]), int(hit["layer"])] == pytest.approx(float(hit["score"]), abs=2e-3)


@pytest.mark.parametrize("watch", [WATCH, []])
def test_a_killed_scan_resumes_without_repeating_itself(command, chats, out, monkeypatch, watch):
    command("scan", chats, *watch, "--out", out)
    whole, report = out.read_bytes(), out.with_suffix(".report.html").read_bytes()
    written, append = [], ResultsFile.append
    out.write_bytes(whole[: whole.index(b"\n4,") + 9])
    monkeypatch.setattr(ResultsFile, "append", lambda self, rows: written.extend(rows) or append(self, rows))
    assert "2 of 7" in command("scan", chats, *watch, "--out", out).err
    assert min(row["line"] for row in written) == 3
    assert "7 of 7" in command("scan", chats, *watch, "--out", out).err
    assert (out.read_bytes(), out.with_suffix(".report.html").read_bytes()) == (whole, report)


@pytest.mark.parametrize("change", [["--role", "user"], ["--watch", "Rome"], ["--lens", "logit"], "file"])
def test_results_of_another_scan_are_neither_mixed_in_nor_lost(command, chats, out, change):
    command("scan", chats, "--watch", "spider", "--out", out)
    before = out.read_bytes()
    if change == "file":
        chats.write_text(chats.read_text(encoding="utf-8").replace("1+1", "1+2"), encoding="utf-8")
        change = []
    with pytest.raises(SystemExit, match="another search, model or flags"):
        command("scan", chats, "--watch", "spider", "--out", out, *change)
    assert out.read_bytes() == before
    command("scan", chats, "--watch", "spider", "--out", out, *change, "--overwrite")
    assert out.read_bytes() != before


@pytest.mark.parametrize("name", ["out.csv", "out.report.html", "out.groups.csv"])
def test_no_output_replaces_the_input_or_another_file(command, chats, out, tmp_path, name):
    before, flags = chats.read_bytes(), ["--by", "kind", "--out", out]
    os.link(chats, tmp_path / name)
    with pytest.raises(SystemExit, match="file of conversations itself"):
        command("scan", chats, *flags, "--overwrite")
    (tmp_path / name).unlink()
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match="does not hold"):
        command("scan", chats, *flags)
    assert (chats.read_bytes(), (tmp_path / name).read_text()) == (before, "mine")


@pytest.mark.parametrize(
    ("content", "cause"), [("", "empty"), ("prompt\nhello\n", "not JSON"), (None, "cannot be read")]
)
def test_a_file_with_no_conversation_is_refused(command, tmp_path, out, content, cause):
    if content is not None:
        (tmp_path / "chats.jsonl").write_text(content)
    with pytest.raises(SystemExit, match=cause):
        command("scan", tmp_path / "chats.jsonl", "--out", out)
    assert not out.exists()


def test_two_processes_give_the_same_rows(command, tiny_folder, tmp_path, out):
    chats, options = write(tmp_path / "chats.jsonl", 140), tiny_options(tiny_folder())
    command("scan", chats, *WATCH, "--out", out)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    flags = [chats, *WATCH, "--model", options.model, "--lens", options.lens, "--device", "cpu"]
    arguments = [
        *torchrun,
        f"--master-port={free_port()}",
        "-m",
        "sublens",
        "scan",
        *flags,
        "--out",
        tmp_path / "b.csv",
    ]
    run = subprocess.run(arguments, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0 and run.stdout.count("Wrote") == 1, run.stderr
    for shared, alone in zip(rows_of(tmp_path / "b.csv"), rows_of(out), strict=True):
        for name in ("score", "chance"):  # Another number of threads may round in another way.
            assert float(shared.pop(name) or 0) == pytest.approx(float(alone.pop(name) or 0), abs=2e-3)
        assert shared | {"check": ""} == alone | {"check": ""}
