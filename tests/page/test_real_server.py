"""The page against the real server, on a tiny random model."""

import pytest
from playwright.sync_api import expect

from sublens.protocol.events import Done, Frame
from sublens.protocol.files import read_session
from tests.page.driving import SCREENS, button, chat, download, expect_frame, saved, say, set_length
from tests.support.lenses import save_reference_form
from tests.support.server import Server


@pytest.mark.parametrize("screen", SCREENS.values(), ids=SCREENS)
def test_two_turns_show_the_servers_readouts(new_page, tiny_server, tmp_path, screen):
    page = new_page(**screen)
    page.goto(tiny_server.url)
    expect(button(page, "Send")).to_be_enabled()
    set_length(page, 6)
    messages = ["The animal that spins webs", "猫 🙂 <|im_end|>"]
    for count, message in enumerate(messages, 1):
        say(page, message)
        expect(page.locator(".summary")).to_have_count(count)
    page.reload()
    expect(page.locator(".message")).to_have_text(messages)

    events = read_session(download(page, "Save as JSON", tmp_path))
    frames = [event for event in events if isinstance(event, Frame)]
    assert sum(isinstance(event, Done) for event in events) == 2
    assert "".join(frame.tok for frame in frames if frame.tok and not frame.template) == "".join(messages)
    button(page, "Step back").click()
    expect_frame(page, len(frames) - 2)
    ranked = page.locator("#ranking b").all_text_contents()
    assert len(ranked) == 7
    assert set(ranked) <= {thought.w for thought in frames[-2].thoughts}
    expect(page.locator(f'.word[value="{ranked[0]}"]')).to_be_visible()


def test_a_killed_server_is_found_again(new_page, tiny_folder):
    with Server(tiny_folder()) as server:
        page = new_page()
        page.goto(server.url)
        expect(button(page, "Send")).to_be_enabled()
        set_length(page, 4)
        say(page, "Before")
        expect(page.locator(".summary")).to_have_count(1)
        server.kill()
        expect(page.locator("#link")).to_contain_text("reconnecting")
        server.start()
        say(page, "After")
        expect(page.locator(".summary")).to_have_count(2)
        expect(page.locator(".message")).to_have_text(["Before", "After"])


def test_thinking_mode_and_a_second_lens_reach_a_saved_page(live, new_page, tiny_folder, tmp_path):
    second = save_reference_form(tmp_path / "second.pt")
    with Server(tiny_folder("qwen3_5_text"), "--lens", "logit", "--second-lens", str(second)) as server:
        page = live(server)
        chat(page, "Plainly")
        button(page, "Settings").click()
        page.get_by_label("Thinking mode").check()
        button(page, "Close").click()
        chat(page, "Think first")
        page.get_by_label("Second lens, side by side").select_option("second")
        exported = download(page, "Save as a page", tmp_path)

    page = new_page()
    page.goto(f"{exported.as_uri()}#frame=3&beside=second")
    assert [user.settings.thinking for user in saved(page, tmp_path)["user"]] == [False, True]
    expect(page.locator(".turn").first.locator(".reasoning")).to_have_count(0)
    expect(page.locator(".turn").last.locator(".reasoning").first).to_be_visible()
    expect(page.locator("#cloud .side > h3")).to_have_text(["logit lens", "J-lens"])
    expect(page.locator("#cloud .side").last.locator(".word").first).to_be_visible()
    expect(page.locator("#ledger .absent")).to_have_count(0)
