"""Figures and their tables, checked against the sessions that they were drawn from."""

import csv
import io
import struct
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from sublens.protocol.files import parse_session
from sublens.protocol.page import session_html
from sublens.protocol.tables import as_text
from tests.fixtures.samples import ASK, SWAP, events_in
from tests.page.driving import button
from tests.page.story import ASKABLE, HELLO, LAYERS, SETTINGS, WEBS, story, turn
from tests.protocol.cases import encoded

# Text that leaves the figure, when the file is opened alone.
MISPLACED = """() => {
  const frame = document.documentElement.getBoundingClientRect();
  const texts = [...document.querySelectorAll("text")].filter((text) => text.textContent.trim());
  const outside = (box) =>
    box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom;
  return texts.filter((text) => outside(text.getBoundingClientRect())).map((text) => text.textContent);
}"""


def events_of(sample, kind):
    return [event for event in events_in(sample) if event["type"] == kind]


class Exporter:
    def __init__(self, page, folder):
        self.page, self._folder = page, folder
        button(page, "Share").click()

    def choose(self, kind):
        self.page.get_by_label("Figure", exact=True).select_option(kind)

    def save(self, kind, form):
        self.choose(kind)
        with self.page.expect_download() as started:
            button(self.page, form).click()
        path = self._folder / started.value.suggested_filename
        assert path.name.endswith(f".{kind}.{form.lower()}")
        started.value.save_as(path)
        return path

    def table(self, kind):
        content = self.save(kind, "CSV").read_bytes()
        assert content.startswith(b"\xef\xbb\xbf")
        return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))

    def text(self, kind):
        """All that is written in the figure, once it is known to be sound XML whose text lies inside it."""
        path = self.save(kind, "SVG")
        root = ElementTree.parse(path).getroot()
        assert not any(
            "NaN" in value
            for element in root.iter()
            if element.tag[-5:] != "image"
            for value in element.attrib.values()
        )
        alone = self.page.context.new_page()
        alone.goto(path.as_uri())
        assert alone.evaluate(MISPLACED) == []
        alone.close()
        return "".join("".join(text.itertext()) for text in root.findall(".//{*}text"))


@pytest.fixture
def from_disk(new_page, tmp_path):
    """A stored session as an exported page, with Share open."""

    def make(sample, selection):
        path = tmp_path / "export.html"
        path.write_text(session_html(parse_session(encoded(events_in(sample)), sample.name)), encoding="utf-8")
        page = new_page()
        page.goto(f"{path.as_uri()}#{selection}")
        expect(page.locator("#token")).not_to_be_empty()
        return Exporter(page, tmp_path)

    return make


def test_figures_of_a_readout_name_their_source_and_hold_its_numbers(from_disk):
    exporter = from_disk(ASK, "frame=4&word=paris&pin=Paris&layer=25&view=terrain&depth=all")
    expect(exporter.page.get_by_label("Figure", exact=True)).to_have_value("terrain")
    for kind in ["cloud", "lenses", "trace", "grid", "paths", "terrain"]:
        text = exporter.text(kind)
        assert "paris" in text.lower() and "SmolLM2-360M-Instruct" in text and "quick lens" in text, kind
        assert ("logit lens" in text) == (kind == "lenses")

    def numbers(kind, **wanted):
        rows = [row for row in exporter.table(kind) if (wanted | {"pos": "4"}).items() <= row.items()]
        return {(row["word"], int(row["layer"])): float(row["p"]) for row in rows if row["layer"] != "next"}

    def answer(kind, lens, layers):
        events = [event for event in events_of(ASK, kind) if (event["lens"], len(event["layers"])) == (lens, layers)]
        return events[0]["layers"], next(row for event in events for row in event["rows"] if row["pos"] == 4)

    def profiles(row):
        return {(thought["w"], layer): p for thought in row["thoughts"] for layer, p in thought["prof"]}

    assert numbers("cloud") == profiles(events_of(ASK, "frame")[4])
    assert numbers("lenses", lens="logit lens") == profiles(answer("reading", "logit", 9)[1])
    layers, row = answer("reading", "main", 32)
    cells = {(word, layer): p for layer, top in zip(layers, row["cells"], strict=True) for word, p in top}
    assert numbers("grid") == cells
    assert numbers("terrain") == {key: p for key, p in cells.items() if key[1] == 25}
    layers, row = answer("watched", "main", 32)
    path = dict(zip(layers, row["watch"]["Paris"]["p"], strict=True))
    assert numbers("paths") == {("Paris", layer): p for layer, p in path.items()}
    shown = events_of(ASK, "hello")[0]["layers"]
    assert numbers("trace") == pytest.approx({("paris", layer): path[layer] for layer in shown}, rel=1e-3)

    picture = exporter.save("terrain", "PNG").read_bytes()
    assert picture.startswith(b"\x89PNG") and struct.unpack(">I", picture[16:20])[0] >= 3000
    assert len(picture) > 300_000  # A picture with no relief in it is far smaller.


def test_figures_of_an_edit_hold_both_runs_the_controls_and_the_sweep(from_disk):
    effect, sweep = events_of(SWAP, "effect")[-1], events_of(SWAP, "sweep")[-1]
    exporter = from_disk(SWAP, f"frame={effect['pos']}")
    replies = [done["text"].strip() for done in events_of(SWAP, "done")]
    assert all(reply in exporter.text("compare") for reply in replies)
    assert len({row["run"] for row in exporter.table("compare")}) == 2
    assert "random edit" in exporter.text("effect") and "Edits: " in exporter.text("sweep")
    measured = [p for answer in effect["answers"] for p in [answer["clean"], answer["edited"], *answer["controls"]]]
    assert [float(row["p"]) for row in exporter.table("effect")] == measured
    by_band = [p for band in zip(*sweep["p"], strict=True) for p in band]
    assert [float(row["p"]) for row in exporter.table("sweep")] == [*by_band, *sweep["whole"]]


def test_the_comparison_leaves_a_word_empty_in_the_run_that_never_recorded_it(replay, tmp_path):
    clean = turn(["France"], ["Yes"], {"France": {"paris": {20: 0.5}}})
    edited = turn(["France"], ["Yes"], {"France": {"rome": {20: 0.25}}}, name="two")
    edited[0] |= {"baseline": "one", "settings": SETTINGS | {"interventions": [{"op": "ablate", "word": "Paris"}]}}
    rows = Exporter(replay(3, [HELLO, *clean, *edited]), tmp_path).table("compare")
    sums = [(row["word"], row["p"]) for row in rows if row["measure"] == "summed probability"]
    assert sums == [("paris", "0.5"), ("paris", ""), ("rome", ""), ("rome", "0.25")]


def test_watched_words_cover_the_whole_of_a_long_turn_and_the_caption_has_the_system_prompt(replay, tmp_path):
    events = turn(["Count"], [*[" and"] * 298, " finale"])
    events[0] |= {
        "settings": SETTINGS | {"system": "Answer as a pirate."},
        "spellings": [{"word": "Paris", "tracked": ["␣Paris"]}],
    }
    for frame in events[1:-1]:
        p, rank = (0.9, 1) if frame.get("out") == " finale" else (0.001, 500)
        frame["watch"] = {"Paris": {"p": [p] * len(LAYERS), "rank": [rank] * len(LAYERS)}}
    exporter = Exporter(replay(3, [HELLO, *events]), tmp_path)
    assert {int(row["pos"]) for row in exporter.table("paths")} == {3, *range(7, 307)}
    text = exporter.text("paths")
    assert "finale" in text and "System prompt: “Answer as a pirate.”" in text


def test_a_cloud_grows_until_it_holds_every_word(replay, tmp_path):
    crowd = {f"crowded{letter * 5}": {20: 0.09} for letter in "abcdefghi"}
    clean, edited = (turn(["Go"], ["Yes"], {"Go": crowd}, name=name) for name in ("one", "two"))
    edited[0] |= {"baseline": "one", "settings": SETTINGS | {"interventions": [{"op": "ablate", "word": "Paris"}]}}
    row = {"pos": 3, "thoughts": clean[4]["thoughts"], "cells": [[]] * len(LAYERS), "next": []}
    reading = {"type": "reading", "turn": "one", "lens": "logit", "vocabulary": "english", "layers": LAYERS}
    exporter = Exporter(replay(3, [ASKABLE, *clean, *edited, reading | {"rows": [row]}]), tmp_path)
    for kind, clouds in {"cloud": 1, "lenses": 2, "compare": 2}.items():
        text = exporter.text(kind)
        assert [text.count(f"{word}9%") for word in crowd] == [clouds] * len(crowd), kind


def test_users_text_stays_text(replay, tmp_path):
    tokens = [
        "=1+1",
        " @cmd",
        "\t",
        "\r",
        "\x1f-2",
        '"a,b"',
        "</text><script>",
        "\x00\x08\uffff",
        "猫\n",
        "&amp;",
        "x" * 500,
    ]
    events = [HELLO, *turn(tokens, ["Yes"], {token: {"+evil": {20: 0.5}} for token in tokens})]
    page = replay(WEBS, events)
    page.locator('.word[value="+evil"]').click()
    exporter = Exporter(page, tmp_path)
    rows = [row for row in exporter.table("trace") if row["p"]]
    assert [row["token"] for row in rows] == [as_text(token) for token in tokens]
    assert {row["word"] for row in rows} == {"'+evil"}
    text = exporter.text("trace")
    assert "</text><script>␀␈\ufffd猫↵&amp;" in text
    assert "not recorded" in text


def test_a_figure_with_no_data_says_why_and_saves_nothing(replay, tmp_path):
    exporter = Exporter(replay(WEBS, story()), tmp_path)
    reasons = {
        "trace": "Click a word first",
        "grid": "not recorded",
        "paths": "Watch a word first",
        "lenses": "only one lens",
        "compare": "no run with other edits",
        "effect": "no edits",
        "sweep": "no edits",
        "terrain": "not recorded",
    }
    for kind, reason in reasons.items():
        exporter.choose(kind)
        expect(exporter.page.locator("#figures [role=status]")).to_contain_text(reason)
        expect(button(exporter.page, "SVG")).to_be_disabled()
