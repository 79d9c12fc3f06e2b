"""The Compare view, on the recorded swap. The server says only what the test tells it to."""

import pytest
from playwright.sync_api import expect

from tests.fixtures.samples import SWAP, events_in
from tests.page.driving import PHONE, answered, button, expect_frame, go_to, saved, view

EVENTS = events_in(SWAP)
EFFECT = next(event for event in EVENTS if event["type"] == "effect")
SWEEP = [event for event in EVENTS if event["type"] == "sweep"][-1]
LAPTOP = {"viewport": {"width": 1440, "height": 860}}
PROJECTOR = {"viewport": {"width": 1280, "height": 720}}

ARCHIVED_SWEEPS = """async () => {
  const result = (request) => new Promise((resolve) => { request.onsuccess = () => resolve(request.result); });
  const database = await result(indexedDB.open("sublens"));
  const chunks = await result(database.transaction("chunks").objectStore("chunks").getAll());
  return chunks.flatMap(({events}) => events).filter(({type}) => type === "sweep").map((one) => one.positions.length);
}"""


def swept(positions):
    return SWEEP | {field: SWEEP[field][:positions] for field in ("positions", "p", "whole")}


def progress(question, share):
    return {"type": "status", "stage": "working", "message": "", "progress": share, "ask": question["ask"]}


@pytest.fixture
def swapped(scripted):
    """`swapped()` is a page on Compare, its server, and its question about the effect."""

    def make(**options):
        page, server = scripted(greet=False, **options)
        server.greet(EVENTS[0])
        server.send(*(event for event in EVENTS if event["type"] in ("user", "frame", "done")))
        question = server.request()
        assert question["type"] == "effect"
        view(page, "Compare")
        return page, server, question

    return make


@pytest.mark.parametrize("screen", [PROJECTOR, PHONE], ids=["projector", "phone"])
def test_the_whole_verdict_is_seen_without_scrolling(swapped, screen):
    page, server, question = swapped(**screen)
    message = "The edit damages the model. " + "A long explanation follows it. " * 8
    server.send(EFFECT | {"verdict": "damaged", "message": message}, answered(question))
    expect(page.get_by_role("alert").filter(has_text="The edit damages the model.")).to_be_in_viewport(ratio=1)


def test_controls_show_progress_give_way_to_what_is_on_screen_and_are_asked_for_again(swapped):
    page, server, question = swapped()
    server.send(progress(question, 0.4))
    expect(page.locator("#effect-note")).to_contain_text("40%")
    page.get_by_label("Vocabulary", exact=True).select_option("tokens")
    assert server.request() == {"type": "cancel"}
    server.send(answered(question, "cancelled"))
    reading = server.request()
    assert reading["type"] == "read"
    page.get_by_label("Vocabulary", exact=True).select_option("english")
    server.send(answered(reading))
    assert server.request()["type"] == "effect"


def test_a_cancelled_sweep_keeps_what_it_has_and_only_its_last_event(swapped, tmp_path):
    page, server, question = swapped(**LAPTOP)
    server.send(EFFECT, answered(question))
    button(page, "Where does it matter?").click()
    question = server.request()
    assert (question["answer"], question["pos"]) == ("Rome", EFFECT["pos"])
    server.send(progress(question, 0.25), swept(1), swept(2), swept(3))
    expect(page.locator("#sweep-progress")).to_have_js_property("value", 0.25)
    button(page.locator("#compare"), "Cancel").click()
    assert server.request() == {"type": "cancel"}
    server.send(answered(question, "cancelled"))
    expect(button(page, "Where does it matter?")).to_be_visible()
    expect(page.locator("#sweep-caption")).to_contain_text("has not covered every token")
    expect(page.locator("#sweep-map thead th")).to_have_count(3)
    for part in ("#replies", "#sweep-map"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)

    assert [len(sweep.positions) for sweep in saved(page, tmp_path)["sweep"]] == [3]
    assert page.evaluate(ARCHIVED_SWEEPS) == [3]


def test_the_arrows_reach_each_cell_of_a_sweep_while_it_grows(swapped):
    page, server, question = swapped()
    server.send(EFFECT, answered(question))
    button(page, "Where does it matter?").click()
    server.request()
    server.send(swept(2))
    page.get_by_label("Sweep", exact=True).press("Tab")
    for key in ["ArrowLeft", "ArrowDown", "ArrowRight", "ArrowRight"]:
        page.keyboard.press(key)
    second_row = page.locator("#sweep-map tbody tr").nth(1).locator("td")
    expect(second_row.nth(1)).to_be_focused()
    server.send(swept(3))
    expect(second_row).to_have_count(3)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#sweep-value")).to_have_text(second_row.nth(2).get_attribute("title"))
    frames = [event["pos"] for event in EVENTS if event["type"] == "frame"]
    expect_frame(page, frames.index(SWEEP["positions"][2], frames.index(0, 1)))


def test_playback_waits_once_where_the_runs_part(swapped):
    page, *_ = swapped()
    frames = [event for event in EVENTS if event["type"] == "frame"]
    parting = next(index for index, frame in enumerate(frames) if frame.get("out") == " Rome")
    for start, end in [(parting - 3, parting - 1), (parting - 1, len(frames) - 1)]:
        go_to(page, start)
        button(page, "Play").click()
        expect_frame(page, end)
        expect(button(page, "Play")).to_be_visible()
        expect_frame(page, end)
