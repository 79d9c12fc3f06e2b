"""What tells: the wait for the model, background words, where the cursor rests, and why a token was said."""

import csv
import json

from playwright.sync_api import expect

from tests.page import story
from tests.page.driving import (
    PHONE,
    answered,
    button,
    click_text,
    download,
    expect_frame,
    freeze_time,
    say,
    view,
    word,
)
from tests.page.story import ASKABLE, first_turn

LOADING = {"type": "status", "stage": "loading", "message": "Fitting the lens", "progress": 0.25}
MARKUP = "<img src=x>"


def cause(text, said, cells, **measured):
    pos, layer, _ = max(cells, key=lambda cell: abs(cell[2]))
    facts = {"word": text, "token": f"␣{text}", "said": said, "estimate": sum(cell[2] for cell in cells)}
    return facts | {"pos": pos, "layer": layer, "cells": cells} | measured


def why(**measured):
    causes = [
        cause("eight", True, [[14, 29, 2.5]]),
        cause("spider", False, [[story.WEBS, 23, 1.2], [story.WEBS, 26, 0.4], [14, 20, 0.4]], **measured),
        cause(MARKUP, False, [[story.ANIMAL, 8, -0.6]]),
    ]
    return {"type": "why", "turn": "one", "pos": 14, "token": "eight", "p": 0.9, "causes": causes, "notes": ["A note."]}


def test_a_demo_fills_a_long_wait_and_gives_way_to_the_chat(scripted):
    page, server = scripted(greet=False)
    server.send(LOADING)
    page.get_by_label("Message", exact=True).fill("Half a thought")
    expect(page.locator("#placeholder")).to_contain_text("Fitting the lens")
    expect(page.locator("#warm-up")).to_contain_text("Recording")
    expect(page.locator("#warm-up")).to_contain_text("Fitting the lens 25%")
    expect(page.locator(".word").first).to_be_visible()
    expect(button(page, "Send")).to_be_disabled()
    server.greet(ASKABLE | {"chosen": "It fits in memory."})
    expect(page.locator("#warm-up")).to_be_hidden()
    expect(page.locator("#placeholder")).to_contain_text("It fits in memory.")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Half a thought")
    assert "replay" not in page.url

    page, server = scripted(greet=False, **PHONE)
    server.send(LOADING)
    button(page, "Pause").click()
    server.send(ASKABLE)
    expect(page.locator("#warm-up")).to_contain_text("Your model is ready.")
    expect(page.locator(".word").first).to_be_visible()
    say(page, "Hello")
    assert server.request()["messages"] == [{"role": "user", "content": "Hello"}]
    expect(page.locator("#warm-up")).to_be_hidden()


def test_background_is_quiet_and_playback_rests_on_the_telling_word(new_page, site):
    events = first_turn()
    for event in events:
        for thought in event.get("thoughts", []):
            thought |= {"score": 5.0, "background": 0.5} if thought["w"] == "stuff" else {"score": 6.0}
    page = new_page()
    freeze_time(page)
    page.goto(site.publish([ASKABLE, *events]))
    page.wait_for_function("document.querySelector('#notice').hidden && history.state", polling=20)
    page.clock.run_for(5000)
    page.clock.resume()
    expect(button(page, "Play")).to_be_visible()
    expect_frame(page, story.WEBS)
    expect(word(page, "stuff")).to_contain_text("70% background")
    assert word(page, "stuff").bounding_box()["height"] < word(page, "animals").bounding_box()["height"]
    expect(page.get_by_role("group", name="Unspoken").locator("b")).to_have_text(["spider", "planet", "silk"])
    word(page, "stuff").click()
    expect(page.locator("#inspector-facts")).to_contain_text("5.0 SD here, which is background")


def test_a_token_is_explained_checked_exported_replayed_and_rerun(scripted, replay, tmp_path):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    say(page, "Which animal spins webs?")
    server.answer(first_turn())
    expect(button(page, "Why did it say “eight”?")).to_be_visible()
    click_text(page, ".reply", "eight")
    question = server.request()
    assert (question["type"], question["pos"]) == ("why", story.EIGHT - 1)
    server.send(why())
    expect(page.locator("#why-story")).to_contain_text("“spider” seems to have helped. Checking")
    server.send(why(measured=2.1972, random=[0.0, -0.1]), answered(question))
    expect(page.locator("#why-story")).to_contain_text(
        "“eight” falls from 90% to 50%. Random removals leave 90% to 91%."
    )
    expect(page.locator("#why-flow [data-word]")).to_have_count(3)
    assert page.evaluate("contrastFaults()")["faults"] == []

    rows = list(csv.DictReader(download(page, "CSV", tmp_path).read_text("utf-8-sig").splitlines()))
    assert [(row["word"], row["p_without"][:3]) for row in rows] == [("eight", ""), ("spider", "0.5"), (MARKUP, "")]
    drawing = download(page, "SVG", tmp_path).read_text("utf-8")
    assert "A note." in drawing
    assert "<img" not in drawing
    events = json.loads(download(page, "Save as JSON", tmp_path).read_bytes())
    assert [event["type"] for event in events].count("why") == 1

    button(page.locator("#why"), MARKUP).press("Enter")
    expect(page.locator("#why-story")).to_contain_text(f"“{MARKUP}” seems to have hindered")
    assert "view=why" in page.url
    assert "cause=" in page.url
    page.go_back()
    button(page, "Rerun without “spider”").click()
    assert server.request()["interventions"] == [{"op": "ablate", "word": "␣spider"}]

    page = replay(story.FLIES, events, **PHONE)
    expect(page.locator("#why-note")).to_contain_text("not recorded")
    button(page.locator("#why-others"), "eight").click()
    expect(page.locator("#why-story")).to_contain_text("falls from 90% to 50%")
    assert page.locator("#why").evaluate("(view) => view.scrollWidth <= view.clientWidth")


def test_phrases_sets_and_what_a_cell_is_made_of(scripted, tmp_path):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    events = first_turn()
    for thought in events[story.WEBS + 1]["thoughts"]:
        thought["score"] = 6.0
    say(page, "Which animal spins webs?")
    server.answer(events)
    click_text(page, ".message", "webs")
    word(page, "spider").click()
    question = server.request()
    cell = {"turn": "one", "lens": "main", "pos": story.WEBS, "layer": 23}
    assert question.items() >= (cell | {"type": "complete", "word": "spider"}).items()
    candidates = [{"text": "Spider Man", "score": 4.2, "rank": 3}]
    server.send(cell | {"type": "completions", "word": "spider", "candidates": candidates}, answered(question))
    button(page, "Spider Man score 4.2").click()

    def answer_watch(spelling, **track):
        question = server.request()
        assert question["words"] == [spelling["word"]]
        track |= {"rank": [900] * 6 + [3, 40, 40], "score": [0.5] * 6 + [4.2, 2, 2]}
        rows = [{"pos": pos, "watch": {spelling["word"]: track}} for pos in range(story.FLIES + 1)]
        watched = {"type": "watched", "turn": "one", "lens": "main", "layers": story.LAYERS, "rows": rows}
        server.send(watched | {"spellings": [spelling | {"tracked": []}]}, answered(question))

    answer_watch({"word": "Spider Man", "phrase": ["␣Spider", "␣Man"]}, p=[None] * 9)
    expect(page.locator("#inspector-facts")).to_contain_text("rank 3 at layer 23")
    expect(page.locator("#trace-scale")).to_contain_text("rank 1")
    expect(page.locator("#inspector-facts")).not_to_contain_text("%")

    view(page, "Paths")
    page.get_by_label("Watch a word").fill("bugs={ant, bee}")
    server.send(answered(server.request()))
    page.keyboard.press("Enter")
    members = [{"word": name, "tracked": [name]} for name in ("ant", "bee")]
    answer_watch({"word": "bugs={ant, bee}", "members": members}, p=[0.1] * 9, member=[1] * 9)
    expect(page.locator("#landmarks th b")).to_have_text(["Spider Man", "bugs"])
    expect(page.locator("#landmarks tr").last).to_contain_text("bee, 10%, rank 3, score 4.2")
    button(page, "Probability").click()
    expect(page.locator("#paths-note")).to_contain_text("A phrase has no probability")
    expect(page.locator("#by-layer .series-0 circle")).to_have_count(0)
    rows = list(csv.DictReader(download(page, "CSV", tmp_path).read_text("utf-8-sig").splitlines()))
    assert {(row["p"], row["member"]) for row in rows} == {("", ""), ("0.1", "bee")}

    view(page, "Grid")
    server.send(answered(server.request()))
    page.locator(f"#cell-{story.WEBS}-6").click()
    while (question := server.request())["type"] != "decompose":
        server.send(answered(question))
    parts = [{"word": "spider", "token": "␣spider", "coefficient": 12.34}]
    server.send(cell | {"type": "decomposition", "k": 10, "parts": parts, "explained": 0.12, "random": 0.03})
    expect(page.locator("#decomposition")).to_contain_text("12% of the state explained, 3% at randomspider 12.3")
