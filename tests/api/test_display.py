import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import sublens
from tests.fixtures.samples import ROME


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.mark.parametrize("sandboxed", [True, False])
def test_a_session_plays_inside_a_notebooks_page(browser, sandboxed):
    session = sublens.load_session(ROME)
    session.turns[0].recorded.user.text += ' "></iframe><b id="leak">&amp;'
    output = session._repr_html_()
    if not sandboxed:
        output = output.replace(" sandbox=", " data-sandbox=", 1)
    page, faults, requests = browser.new_page(), [], []
    page.on("pageerror", lambda fault: faults.append(fault.message))
    page.on("request", lambda request: requests.append(request.url))
    page.route("**/*", lambda route: route.fulfill(content_type="text/html; charset=utf-8", body=output))
    page.goto("http://127.0.0.1/notebook")
    inside = page.frame_locator("iframe")
    counter = inside.locator("#counters dd").nth(1)
    first = session.turns[0].recorded.message_start
    expect(counter).to_have_text(re.compile(f"^({'|'.join(map(str, range(first + 2, 999)))})$"), timeout=20_000)
    inside.locator("#back").click()
    for key in ("Home", "ArrowRight"):
        page.keyboard.press(key)
    expect(counter).to_have_text(str(first + 1))
    assert (faults, requests, page.locator("#leak").count()) == ([], ["http://127.0.0.1/notebook"], 0)
    page.close()
