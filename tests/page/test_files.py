"""Sessions on their way in and out."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from sublens import load_session
from sublens.cli.main import main
from tests.page import story
from tests.page.driving import PHONE, ROOT, button, download, expect_frame, word
from tests.page.story import HELLO, turn
from tests.protocol.cases import AS_SAVED, DAMAGED

PAGE = (ROOT / "index.html").as_uri()
AWKWARD = (
    '</script><script>window.hit = 1</script><!-- $& \u2028 <script id="session" type="application/json"></script>'
)


def pick(page, content, name="picked.json"):
    button(page, "Open").click()
    with page.expect_file_chooser() as chooser:
        button(page, "Choose a file").click()
    chooser.value.set_files({"name": name, "mimeType": "application/json", "buffer": content})


def test_a_static_host_plays_the_demos_from_a_sub_path(new_page, site):
    page = new_page()
    page.goto(site.url)
    expect(page.locator(".word").first).to_be_visible()
    expect(button(page, "Send")).to_be_hidden()
    played = set()
    for index in range(page.locator("#demos button").count()):
        button(page, "Open").click()
        choice = page.locator("#demos button").nth(index)
        title = choice.inner_text()
        choice.click()
        expect(page.locator("#recording b")).to_have_text(title)
        expect(page.locator(".summary").first).to_be_visible()
        played.add(page.url.partition("?replay=")[2].partition("#")[0])
    assert played == {f"demo/{path.name}" for path in (ROOT / "demo").glob("*.json")}


def test_a_link_to_a_frame_opens_paused_there_even_on_another_branch(new_page, replay):
    events = [*story.story(), *turn(["Other"], ["branch"], name="three")]
    page = replay(story.WEBS, events, permissions=["clipboard-read", "clipboard-write"])
    button(page, "Step forward").click()
    button(page, "Share").click()
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    link = page.evaluate("navigator.clipboard.readText()")

    page = new_page(**PHONE)
    page.goto(link)
    expect_frame(page, story.WEBS + 1)
    expect(button(page, "Play")).to_be_visible()
    page.goto(re.sub(r"\d+$", "999", link))
    expect(page.locator("#notice")).to_have_text("There is no frame 999: they run from 0 to 40.")


def test_export_then_import_loses_nothing(new_page, replay, tmp_path):
    events = [HELLO, {"type": "unknown", "kept": [1]}, *turn([AWKWARD], [AWKWARD]), *story.first_turn()]
    events[3]["later"] = {"field": True}
    page = replay(3, events)
    assert json.loads(download(page, "Save as JSON", tmp_path).read_text(encoding="utf-8")) == events

    exported = download(page, "Save as a page", tmp_path)
    assert (ROOT / "web" / "NOTICE.txt").read_text(encoding="utf-8") in exported.read_text(encoding="utf-8")
    page = new_page()
    page.goto(f"{exported.as_uri()}#frame=3")
    expect_frame(page, 3)
    assert page.locator(".message").text_content() == AWKWARD and page.evaluate("window.hit") is None
    assert json.loads(download(page, "Save as JSON", tmp_path).read_text(encoding="utf-8")) == events
    assert download(page, "Save as a page", tmp_path / "again").read_bytes() == exported.read_bytes()


def test_the_shells_export_and_replay_play_the_session(new_page, tmp_path):
    session = tmp_path / "session.json"
    session.write_text(json.dumps([HELLO, *turn([AWKWARD], ["ok"])]))
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(session), "--out", str(tmp_path / "out.html")])
    page = new_page()
    page.goto((tmp_path / "out.html").as_uri())
    expect(page.locator(".reply")).to_have_text("ok")
    assert page.locator(".message").text_content() == AWKWARD and page.evaluate("window.hit") is None

    command = [sys.executable, "-m", "sublens", "replay", str(session), "--frame", "8", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            page.goto(url)
            expect_frame(page, 8)
            assert page.request.get(url, headers={"Host": "elsewhere.invalid"}).status == 403
        finally:
            process.terminate()


def test_a_file_can_be_dropped_on_a_page_opened_from_disk(new_page):
    page = new_page()
    page.goto(PAGE)
    expect(button(page, "Open a session file")).to_be_visible()
    files = page.evaluate_handle(
        "(text) => { const data = new DataTransfer(); data.items.add(new File([text], 'dropped.json')); return data; }",
        json.dumps(story.story()),
    )
    page.dispatch_event("#stage", "drop", {"dataTransfer": files})
    expect(page.locator("#recording b")).to_have_text("dropped.json")
    expect(page.locator(".turn")).to_have_count(2)


def test_files_as_people_save_them_play_alike(new_page, tmp_path):
    page = new_page()
    page.goto(PAGE)
    for name, content in AS_SAVED.items():
        pick(page, content, name)
        expect(page.locator("#recording b")).to_have_text(name)
        assert json.loads(download(page, "Save as JSON", tmp_path).read_bytes()) == json.loads(AS_SAVED["plain"])


def test_each_kind_of_bad_file_is_named_and_the_session_on_show_stays(replay):
    page = replay(story.WEBS)
    for name, (content, complaint) in DAMAGED.items():
        pick(page, content, name)
        expect(page.locator("#notice")).to_contain_text(re.compile(f"{name}.*{complaint}"))
    expect(word(page, "spider")).to_be_visible()


def test_each_kind_of_bad_address_is_named(new_page, site):
    page = new_page()
    page.route("**/broken.json", lambda route: route.fulfill(status=500))
    page.route("**/unreachable.json", lambda route: route.abort())
    for url, complaint in [
        (f"{site.url}?replay=missing.json", "missing.json was not found"),
        (f"{site.url}?replay=broken.json", "answered 500"),
        (f"{site.url}?replay=unreachable.json", "unreachable"),
        (site.publish(DAMAGED["truncated"][0]), "cut short"),
        (site.publish([HELLO]), "no turns"),
    ]:
        page.goto(url)
        expect(button(page, "Open a session file")).to_be_visible()
        expect(page.locator("#notice")).to_contain_text(complaint)


def test_the_originals_recording_plays(replay, shared):
    events = json.loads((shared / "data" / "subtext-demo-session.json").read_text(encoding="utf-8"))
    page = replay(180, events)
    expect(word(page, "italy")).to_have_accessible_name("italy, 97% said 2 tokens later, layer 26")
    expect(page.locator(".reply strong").last).to_have_text("Euro")
    unspoken = load_session(shared / "data" / "subtext-demo-session.json").turns[0].unspoken()
    expect(page.get_by_role("group", name="Unspoken").first.locator("b")).to_have_text(list(unspoken.word[:4]))
    expect(page.get_by_role("group", name="Unspoken").first).to_contain_text("incorrect")
    expect(page.locator("#transcript")).not_to_contain_text("<|im_end|>")
