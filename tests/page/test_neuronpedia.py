"""The page opens Neuronpedia's exports with no server."""

import json

from playwright.sync_api import expect

from tests.page.driving import ROOT

SOUND = json.loads((ROOT / "tests" / "fixtures" / "neuronpedia.json").read_text(encoding="utf-8"))["sound"]


def open_file(page, export):
    file = {"name": "export.json", "mimeType": "application/json", "buffer": json.dumps(export).encode()}
    page.locator("input[type=file]").first.set_input_files(file)


def test_an_export_opens_from_disk_and_says_where_it_came_from(new_page):
    page = new_page()
    page.goto((ROOT / "index.html").as_uri())
    open_file(page, SOUND | {"tokens": []})
    expect(page.get_by_text("export.json is a damaged Neuronpedia export: it has no tokens.")).to_be_visible()
    open_file(page, SOUND)
    expect(page.locator(".turn .message")).to_have_text("A web")
    expect(page.locator("#provenance")).to_contain_text("Neuronpedia's Jacobian lens, from an export of 2026-03-04")
    expect(page.locator("#lens option")).to_have_text(["J-lens", "logit lens"])
