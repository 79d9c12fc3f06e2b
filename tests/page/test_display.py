"""Layout, contrast and access, on each kind of screen."""

import json

import pytest
from playwright.sync_api import expect

from benchmarks.sessions import long_session
from tests.page import story
from tests.page.driving import DESKTOP, PHONE, ROOT, SCREENS, button, settle, word

SMALL_PHONE = {**PHONE, "viewport": {"width": 320, "height": 568}}
SIDEWAYS = {**PHONE, "viewport": {"width": 844, "height": 390}}


def crowded_session():
    """Dense frames, some with every word on one rail, and a word wider than a phone."""
    events = long_session(60)
    for index, frame in enumerate(event for event in events if event["type"] == "frame"):
        for thought in frame["thoughts"] if index % 3 == 0 else []:
            thought["prof"] = [[story.LAYERS[index // 3 % 9], thought["p"]]]
        if index % 7 == 0:
            frame["thoughts"][0]["w"] = "pneumonoultramicroscopicsilicovolcanoconiosis"
    return events


@pytest.mark.parametrize("screen", [*SCREENS.values(), SMALL_PHONE, SIDEWAYS], ids=[*SCREENS, "small", "sideways"])
def test_words_never_overlap_or_leave_the_stage(replay, screen):
    page = replay(0, crowded_session(), **screen)
    settle(page)
    assert page.evaluate("cloudFaults(59)") == []
    assert page.evaluate("document.documentElement.scrollWidth") == screen["viewport"]["width"]


def test_every_layer_of_a_deep_model_fits(replay):
    events = crowded_session()
    events[0]["layers"] = list(range(32))
    page = replay(0, events)
    word(page, events[2]["thoughts"][0]["w"]).click()
    settle(page)
    assert page.evaluate("cloudFaults(20)") == []


def test_a_real_recording_shows_about_ten_words(replay):
    events = json.loads(min((ROOT / "demo").glob("*.json")).read_text(encoding="utf-8"))
    first = next(i for i, frame in enumerate(e for e in events if e["type"] == "frame") if not frame.get("template"))
    page = replay(first, events)
    for _ in range(10):
        button(page, "Step forward").click()
        settle(page)
        assert 8 <= page.locator(".word").count() <= 10


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_all_text_has_aa_contrast(replay, theme):
    events = story.story()
    events[2 + story.WEBS]["thoughts"].append(story.thought("faintest", {29: 1e-9}))
    events[2 + story.IT]["thoughts"].append(story.thought("faintest", {29: 1e-9}))
    page = replay(story.WEBS, events, color_scheme=theme)
    expect(page.locator("html")).to_have_attribute("data-theme", theme)
    for step in [
        lambda: word(page, "spider").click(),
        lambda: page.evaluate(f"location.hash = 'frame={story.IT}'"),
        lambda: button(page, "Words").click(),
        lambda: button(page, "Guide and shortcuts").click(),
    ]:
        step()
        settle(page)
        result = page.evaluate("contrastFaults()")
        assert result["faults"] == [] and result["checked"] > 60


def test_the_theme_and_the_dismissed_guide_are_remembered(replay):
    page = replay(story.WEBS)
    expect(page.locator("#guide")).to_contain_text("not a transcript of thought")
    button(page, "Got it").click()
    button(page, "Switch theme").click()
    page.reload()
    expect(word(page, "spider")).to_be_visible()
    expect(page.locator("#guide")).to_be_hidden()
    expect(page.locator("#stage")).to_have_css("background-color", "rgb(253, 251, 247)")


def test_presenter_mode_gives_the_room_to_larger_words(replay):
    page = replay(story.WEBS)
    before = word(page, "spider").bounding_box()["width"]
    button(page, "Presenter mode").click()
    expect(page.locator("#ledger")).to_be_hidden()
    expect(button(page, "Share")).to_be_visible()
    settle(page)
    assert word(page, "spider").bounding_box()["width"] > 1.3 * before
    button(page, "Presenter mode").click()
    expect(page.locator("#ledger")).to_be_visible()


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_every_control_has_a_name(scripted, screen):
    page, server = scripted(**screen)
    server.send(*story.first_turn())
    expect(button(page, "Regenerate")).to_be_enabled()
    browser = page.context.new_cdp_session(page)
    roles = {"button", "textbox", "searchbox", "slider", "combobox", "switch", "spinbutton", "dialog"}
    for opener in ["Settings", "Open", "Share", "Words"]:
        button(page, opener).click()
        settle(page)
        nodes = [node for node in browser.send("Accessibility.getFullAXTree")["nodes"] if not node["ignored"]]
        controls = [node for node in nodes if node["role"]["value"] in roles]
        assert len(controls) > 2 and all(node["name"]["value"].strip() for node in controls)
        page.keyboard.press("Escape")


@pytest.mark.parametrize("screen", [SMALL_PHONE, SIDEWAYS], ids=["small", "sideways"])
def test_no_control_is_off_the_smallest_screens(scripted, screen):
    page, _ = scripted(**screen)
    for control in page.locator("#top button, #tabs button:visible, #transport > *, #send, #filters label").all():
        expect(control).to_be_in_viewport(ratio=0.99)


def test_a_phone_has_room_for_the_transcript_and_sharp_canvases(scripted):
    page, server = scripted(**PHONE)
    server.send(*story.first_turn())
    expect(page.locator(".summary")).to_be_attached()
    assert page.locator("#transcript").bounding_box()["height"] >= 220
    assert page.locator(".threads").evaluate("(canvas) => canvas.width / canvas.clientWidth") == 2
    button(page, "Top of mind").tap()
    page.locator("#ranking button", has_text="stuff").tap()
    expect(page.locator("#inspected")).to_have_text("stuff")
