"""Layout, contrast and access, on each kind of screen."""

import pytest
from playwright.sync_api import expect

from benchmarks.sessions import long_session
from tests.fixtures.samples import ASK, events_in
from tests.page import story
from tests.page.driving import DESKTOP, PHONE, SCREENS, button, go_to, settle, view, word

SMALL_PHONE = {**PHONE, "viewport": {"width": 320, "height": 568}}
SIDEWAYS = {**PHONE, "viewport": {"width": 844, "height": 390}}
SMALL_SIDEWAYS = {**PHONE, "viewport": {"width": 667, "height": 375}}
LAPTOP = {"viewport": {"width": 1280, "height": 800}}
PROJECTOR = {"viewport": {"width": 1100, "height": 700}}

# Words that end in an ellipsis or run out of their row's side.
CUT_WORDS = """() => [...document.querySelectorAll("#ranking b, #ledger i")]
  .filter((word) => word.scrollWidth > word.clientWidth
    || word.getBoundingClientRect().right > word.parentElement.getBoundingClientRect().right + 0.5)
  .map((word) => word.textContent)"""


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
    events = events_in(ASK)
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
    for place, opener in [("#guide", "More"), ("#help", "Close")]:
        for strip in ["Unspoken", "Planned"]:
            expect(page.locator(place).get_by_text(strip, exact=True)).to_be_visible()
        button(page, opener).click()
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


@pytest.mark.parametrize("screen", [SMALL_PHONE, SIDEWAYS, SMALL_SIDEWAYS], ids=["small", "sideways", "small sideways"])
def test_no_control_is_off_the_smallest_screens(scripted, screen):
    page, server = scripted(**screen)
    server.send(*story.first_turn())
    expect(page.locator(".word").first).to_be_visible()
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


def test_a_laptop_cuts_no_word_in_the_ledger_or_top_of_mind(replay):
    events = story.story()
    long_words = {"shakespeare": {20: 0.9}, "internationalisation": {20: 0.8}, "misunderstandings": {20: 0.75}}
    events[2 + story.WEBS]["thoughts"] = [story.thought(*pair) for pair in long_words.items()]
    page = replay(story.WEBS, events, **LAPTOP)
    expect(page.locator('#ledger [aria-current="true"] i').first).to_be_in_viewport(ratio=0.99)
    assert page.evaluate(CUT_WORDS) == []


def test_a_small_phone_on_its_side_has_a_cloud_and_every_panel(replay):
    page = replay(0, crowded_session(), **SMALL_SIDEWAYS)
    settle(page)
    assert page.locator("#cloud").bounding_box()["height"] >= 150
    assert page.evaluate("cloudFaults(10)") == []
    for tab, panel in {"Top of mind": "#ranking li", "Ledger": "#ledger i", "Chat": "#transcript"}.items():
        button(page, tab).tap()
        expect(page.locator(panel).first).to_be_visible()


@pytest.mark.parametrize("screen", [PROJECTOR, PHONE, SMALL_SIDEWAYS], ids=["projector", "phone", "sideways"])
def test_presenter_mode_keeps_the_chat(scripted, screen):
    page, server = scripted(**screen)
    server.send(*story.first_turn())
    button(page, "Presenter mode").click()
    expect(page.locator("#tabs")).to_be_hidden()
    for part in [".message", "#send", "#cloud"]:
        expect(page.locator(part)).to_be_in_viewport(ratio=0.9)


def test_a_phone_shows_the_suggested_prompts_and_keeps_the_transcript_under_every_view(scripted):
    page, server = scripted(**PHONE)
    expect(page.locator("#examples .choice").last).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#guide")).to_be_visible()
    server.send(*story.first_turn())
    for name in ["Grid", "Paths", "Terrain"]:
        view(page, name)
        expect(page.locator(f"#{name.lower()}")).to_be_visible()
        assert page.locator("#transcript").bounding_box()["height"] >= 150


def test_the_ribbon_runs_in_the_direction_of_the_words_around_the_cursor(replay):
    message = ["Please", " translate", " this", ":", " عاصمة", " فرنسا", " هي", " Paris", " منذ", " قرون"]
    page = replay(4, [story.HELLO, *story.turn(message, ["نعم"])])
    for token, is_leftward in {" translate": False, " فرنسا": True, " Paris": True}.items():
        go_to(page, 3 + message.index(token))
        expect(page.locator("#token")).to_have_text(token)
        parts = [page.locator("#before span span").last, page.locator("#token"), page.locator("#after span").first]
        places = [part.bounding_box()["x"] for part in parts]
        assert places == sorted(places, reverse=is_leftward), token


def test_paths_draws_no_chart_before_it_has_a_size(replay):
    page = replay(4, events_in(ASK))
    view(page, "Paths")
    assert float(page.locator("#by-layer .top-ten").get_attribute("height")) > 0
