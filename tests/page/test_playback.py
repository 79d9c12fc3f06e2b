"""The transport and the timeline. Time is the test's own, so nothing here depends on the machine's speed."""

import pytest
from playwright.sync_api import expect

from benchmarks.sessions import long_session
from tests.page import story
from tests.page.driving import SCREENS, button, expect_cloud, expect_frame, freeze_time, settle, word
from tests.page.story import HELLO, turn


def press(page, name, then_ms=20):
    button(page, name).click()
    page.clock.run_for(then_ms)


@pytest.mark.parametrize("screen", SCREENS.values(), ids=SCREENS)
def test_steps_chapters_and_folded_template_tokens(replay, screen):
    page = replay(story.WEBS, **screen)
    for name, frame in [("Step forward", 7), ("Step forward", story.PROMPT_END), ("Step back", 7)]:
        button(page, name).click()
        expect_frame(page, frame)
    page.get_by_label("Template tokens").click()
    button(page, "Step forward").click()
    expect(page.locator("#token")).to_have_text("<|im_end|>")
    expect(page.locator("#scrubber")).to_have_attribute("max", "31")
    page.get_by_label("Template tokens").click()
    page.locator("#chapters button", has_text="Thank you").click()
    expect_frame(page, 24)


def test_playback_keeps_its_pace_at_each_speed_and_can_be_paused(replay):
    page = replay(3, [HELLO, *turn([f" w{i}" for i in range(60)], [])])
    freeze_time(page)
    frame = 3
    for speed, steps in [("1", 4), ("0.5", 2), ("2", 8), ("4", 16)]:
        page.get_by_label("Speed").select_option(speed)
        press(page, "Play", 1030)
        press(page, "Pause", 2000)
        frame += steps
        expect_frame(page, frame)
    press(page, "Play", 5000)
    expect_frame(page, 66)
    press(page, "Play")
    expect_frame(page, 3)


def test_trails_look_like_trails_and_go_when_paused(replay):
    page = replay(story.SPINS)
    freeze_time(page)
    press(page, "Play", 300)
    expect_frame(page, story.WEBS)
    trail = word(page, "silk")
    expect(trail.locator("small")).to_have_text("1 ago")
    expect(trail.locator("b")).to_have_css("color", "rgb(156, 168, 189)")
    press(page, "Pause")
    expect_cloud(page, "stuff", "spider", "animals", "legs", "which", "however")


def spider_session(frames):
    tokens = [f" w{i}" for i in range(frames)]
    return [HELLO, *turn(tokens, [], {token: {"spider": {23: 0.9}} for token in tokens})]


def test_a_calligram_needs_five_frames_and_then_rests(replay):
    page = replay(3, spider_session(70))
    calligram = page.locator("#calligram")
    freeze_time(page)
    page.get_by_label("Speed").select_option("0.5")
    press(page, "Play", 1600)
    expect(calligram).to_be_hidden()
    page.clock.run_for(500)
    expect(calligram).to_have_attribute("aria-label", "The word spider, drawn in the shape of 🕷️")
    assert 0.01 < calligram.evaluate("(canvas) => inkedShare(canvas)") < 0.5
    for milliseconds in (5000, 19_000):
        page.clock.run_for(milliseconds)
        expect(calligram).to_be_hidden()
    page.clock.run_for(2000)
    expect(calligram).to_be_visible()


@pytest.mark.parametrize("how", ["switch", "reduced motion"])
def test_calligrams_can_be_off(replay, how):
    page = replay(3, spider_session(20), reduced_motion="no-preference" if how == "switch" else "reduce")
    if how == "switch":
        button(page, "Settings").click()
        page.get_by_label("Calligrams").click()
        button(page, "Close").click()
    freeze_time(page)
    press(page, "Play", 1600)
    expect_frame(page, 9)
    expect(page.locator("#calligram")).to_be_hidden()


@pytest.mark.parametrize(("motion", "animates"), [("no-preference", True), ("reduce", False)])
def test_reduced_motion_stills_the_words(replay, motion, animates):
    page = replay(story.SPINS, reduced_motion=motion)
    page.evaluate("() => { window.animated = false; Element.prototype.animate = () => { animated = true; }; }")
    freeze_time(page)
    press(page, "Play", 300)
    expect_frame(page, story.WEBS)
    assert page.evaluate("animated") is animates


def test_a_paused_page_schedules_no_work(replay):
    page = replay(story.WEBS)
    word(page, "spider").click()
    settle(page)
    freeze_time(page)
    page.clock.run_for(100)
    page.evaluate(
        """() => {
          window.scheduled = 0;
          for (const name of ["requestAnimationFrame", "setTimeout"]) {
            const original = window[name];
            window[name] = (...args) => (scheduled++, original(...args));
          }
        }"""
    )
    page.clock.run_for(5000)
    assert page.evaluate("[scheduled, document.getAnimations().length]") == [0, 0]
    press(page, "Step forward")
    assert page.evaluate("scheduled") > 0


COUNT_NODES = (
    "() => { const walker = document.createTreeWalker(document); let n = 0; while (walker.nextNode()) n++; return n; }"
)


@pytest.mark.parametrize("frames_per_turn", [10, 20_000])
def test_twenty_thousand_frames_need_few_nodes_and_all_can_be_reached(replay, frames_per_turn):
    events = long_session(20_000, frames_per_turn)
    frames = [event for event in events if event["type"] == "frame"]
    page = replay(12_345, events)
    page.locator("#ranking button").first.click()
    expect(page.locator("#inspected")).to_have_text(frames[12_345]["thoughts"][0]["w"])
    button(page, "Words").click()
    for key, frame in [("End", 19_999), ("Home", 0)]:
        page.keyboard.press(key)
        expect_frame(page, frame)
        expect(word(page, frames[frame]["thoughts"][0]["w"])).to_be_visible()
        assert page.evaluate(COUNT_NODES) < 5000
    if frames_per_turn == 10:
        shown = page.locator(".turn").count()
        button(page, f"{2000 - shown:,} later turns").click()
        expect_frame(page, shown * 10)

    button(page, "Zoom the timeline").click()
    settle(page)
    first, last = (int(page.locator("#scrubber").get_attribute(name)) for name in ("min", "max"))
    assert 20 < last - first < 80


def test_the_keyboard_drives_everything(replay):
    page = replay(story.WEBS)
    for key, frame in [("ArrowRight", 7), ("ArrowLeft", 6), ("]", 24), ("[", 3), ("End", 31), ("Home", 3)]:
        page.keyboard.press(key)
        expect_frame(page, frame)
    for key, selector, attribute, value in [
        ("d", "html", "data-theme", "light"),
        ("z", "#zoom", "aria-pressed", "true"),
        ("t", "#scrubber", "max", "31"),
        ("p", "#present", "aria-pressed", "true"),
        ("Escape", "#present", "aria-pressed", "false"),
    ]:
        page.keyboard.press(key)
        expect(page.locator(selector)).to_have_attribute(attribute, value)
    page.keyboard.press("-")
    expect(page.get_by_label("Speed")).to_have_value("0.5")
    page.keyboard.press("u")
    expect_cloud(page, "planet")

    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('.word')"):
            break
    expect(page.locator(".profile span").first).to_be_visible()
    page.keyboard.press("Space")
    expect(page.locator("#inspected")).to_have_text("planet")
    page.keyboard.press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("What it does not show")
    page.keyboard.press("Escape")

    button(page, "Step forward").click()
    page.keyboard.press("Space")
    expect(button(page, "Pause")).to_be_visible()
