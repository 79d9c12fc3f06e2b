import csv
import io
import json
import subprocess
import sys
import tracemalloc
from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.sessions import long_session
from sublens.cli.main import main
from sublens.protocol import files, page, tables
from sublens.protocol.exporting import export_session
from sublens.protocol.files import parse_session, read_session, stream_session
from sublens.protocol.page import page_html, session_html
from sublens.protocol.tables import TABLES, csv_header, csv_parts, csv_text
from sublens.protocol.turns import Recording
from sublens.protocol.why import Cause, Why
from tests.fixtures.samples import SESSION
from tests.page.story import HELLO, WEBS, first_turn, story, turn
from tests.protocol.cases import encoded


def rows_of(events):
    table = "".join(csv_parts(parse_session(encoded(events), "session")))
    return list(csv.DictReader(io.StringIO(table.removeprefix("\ufeff"), newline="")))


class Scripts(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts = []
        self.feed(html)

    def handle_data(self, data):
        if self.cdata_elem == "script":
            self.texts.append(data)


@pytest.fixture
def session(tmp_path):
    (tmp_path / "story.json").write_bytes(encoded(story()))
    return tmp_path / "story.json"


def test_the_table_has_a_row_for_each_reading():
    rows = [row for row in rows_of(story()) if row["frame"] == str(WEBS) and row["word"] == "spider"]
    assert [(row["layer"], float(row["p"])) for row in rows] == [("11", 2e-5), ("20", 0.05), ("23", 0.62), ("26", 0.4)]
    assert [rows[0][column] for column in ("turn", "phase", "pos", "token", "template")] == [
        "1",
        "reading",
        "6",
        " webs",
        "0",
    ]


def test_a_frame_with_no_words_has_a_row_with_no_probability():
    events = story()
    events[2]["thoughts"] = []
    first = rows_of(events)[0]
    assert (first["frame"], first["template"], first["word"], first["p"]) == ("0", "1", "", "")


@pytest.mark.parametrize("token", ["=1+1", "+1", "-", "@SUM(A1)", " =cmd()", "\t1", "\r1"])
def test_a_token_is_never_a_formula(token):
    row = next(row for row in rows_of([HELLO, *turn([token], [], {token: {token: {4: 0.9}}})]) if row["frame"] == "3")
    assert row["token"] == row["word"] == f"'{token}"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
@example('a,"b"\nc')
def test_any_token_stays_in_its_cell(token):
    rows = rows_of([HELLO, *turn([token], [])])
    assert len(rows) == 8 and rows[3]["token"] in (token, f"'{token}")


@pytest.mark.parametrize("text", ["</script><script>alert(1)</script>", "<!--<script>", "</SCRIPT >", r"\1 {} $&"])
def test_no_text_breaks_out_of_an_exported_page(text):
    events = [HELLO, *turn([text], [text])]
    slot, program = Scripts(session_html(parse_session(encoded(events), "session"))).texts
    assert json.loads(slot) == events and [program] == Scripts(page_html()).texts


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["export", "{}", "--out", "out.doc"], "must end in .html, .csv, .pdf, .svg or .png"),
        (["export", "{}", "--out", "{}/inside.csv"], "cannot be written"),
        (["export", "{}.missing", "--out", "{}.csv"], "cannot be read"),
        (["replay", "{}", "--frame", "32"], "There is no frame 32"),
    ],
)
def test_the_commands_say_what_is_wrong(session, arguments, complaint):
    with pytest.raises(SystemExit, match=complaint):
        main([argument.format(session) for argument in arguments])
    assert list(session.parent.iterdir()) == [session]


def test_export_never_overwrites_its_session(session):
    misnamed = session.rename(session.with_suffix(".csv"))
    with pytest.raises(SystemExit, match="the session itself"):
        main(["export", str(misnamed), "--out", str(misnamed)])
    assert misnamed.read_bytes() == encoded(story())


@pytest.mark.parametrize("arguments", [["export", "--out", "out.csv"], ["replay", "--frame", "99"]], ids=lambda a: a[0])
def test_the_commands_import_no_torch(session, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "sublens", *arguments, str(session)]
    report = subprocess.run(command, cwd=session.parent, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "sublens.protocol.files" in imported and "torch" not in imported


def export(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["export", *map(str, arguments)])
    if stopped.value.code:
        raise stopped.value


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_not_even_through_a_link_and_with_overwrite(session, link):
    getattr(out := session.with_name("link.html"), link)(session)
    with pytest.raises(SystemExit, match="the session itself"):
        export(session, "--out", out, "--overwrite")
    assert session.read_bytes() == encoded(story())


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", "name,age\n"), ("a.html", "<p>Mine"), ("a.html", page_html()), ("a.html", "\udcff"), ("a.CSV", "turn,")],
    ids=["table", "page", "the-empty-page", "bytes", "start-of-a-header"],
)
def test_another_file_is_replaced_only_when_asked(session, name, content):
    (out := session.with_name(name)).write_bytes(mine := content.encode(errors="surrogateescape"))
    out.chmod(0o600)
    mode = out.stat().st_mode
    with pytest.raises(SystemExit, match=r"exists, and is not.*--overwrite"):
        export(session, "--out", out)
    assert out.read_bytes() == mine
    export(session, "--out", out, "--overwrite")
    assert b"spider" in out.read_bytes() and out.stat().st_mode == mode


@pytest.mark.parametrize("name", ["out.html", "out.csv"])
def test_an_earlier_export_is_replaced(session, name):
    (other := session.with_name("other.json")).write_bytes(encoded([HELLO, *turn(["Zebra"], ["Yes"])]))
    out = session.with_name(name)
    for source, table in [(session, "turns"), (session, "readings"), (other, "turns")]:
        export(source, "--out", out, "--table", table)
    assert b"Zebra" in out.read_bytes()


def test_a_page_that_is_the_only_copy_of_a_conversation_is_kept(session):
    export(session, "--out", out := session.with_name("out.html"))
    before = out.read_bytes()
    for events in ([HELLO, *turn(["Zebra"], ["Yes"])], [HELLO, *first_turn()]):
        session.write_bytes(encoded(events))
        with pytest.raises(SystemExit, match="only copy of a conversation that starts 'Which animal"):
            export(session, "--out", out)
    assert out.read_bytes() == before


def test_damage_late_in_a_session_costs_no_earlier_export(session):
    export(session, "--out", out := session.with_name("out.html"))
    before = out.read_bytes()
    session.write_bytes(encoded(story())[:-5])
    with pytest.raises(SystemExit, match="cut short"):
        export(session, "--out", out, "--overwrite")
    assert out.read_bytes() == before and len(list(session.parent.iterdir())) == 2


@pytest.mark.parametrize("name", TABLES)
def test_a_table_made_in_pieces_has_the_rows_of_the_whole(name, monkeypatch):
    monkeypatch.setattr(tables, "_FRAMES_AT_ONCE", 3)
    events, (columns, rows) = read_session(SESSION), TABLES[name]
    causes = [Cause(word=word, token=word, said=False, estimate=1, pos=1, layer=1, cells=[]) for word in "ab"]
    events.append(Why(turn=Recording(events).turns[0].user.turn, pos=1, token="c", p=0.5, causes=causes))
    whole = csv_header(columns) + csv_text(map(row.get, columns) for row in rows(Recording(events).turns))
    assert sorted("".join(csv_parts(events, name)).splitlines()) == sorted(whole.splitlines())
    assert len(whole.splitlines()) > 2


@pytest.mark.parametrize("name", ["out.html", "out.csv"])
def test_an_export_holds_only_a_few_frames_of_a_long_turn_at_once(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tables, "_FRAMES_AT_ONCE", 8)
    monkeypatch.setattr(files, "_CHARACTERS_AT_ONCE", 2**12)
    monkeypatch.setattr(page, "page_html", lambda: page.SESSION_TAG)
    (session := tmp_path / "long.json").write_bytes(encoded(long_session(500, 500)))
    peaks = []
    for work in (lambda: read_session(session), lambda: export_session(stream_session(session), tmp_path / name)):
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] / 2


def test_the_table_of_turns_keeps_reasoning_beside_the_reply():
    events = parse_session(encoded([HELLO, *turn(["Why"], ["<think>", "Hm", "</think>", "So"])]), "session")
    (row,) = csv.DictReader(io.StringIO("".join(csv_parts(events, "turns"))))
    assert (row["reasoning"], row["reply"]) == ("Hm", "So")
