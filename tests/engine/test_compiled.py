import shutil
import time

import psutil
import pytest
from playwright.sync_api import expect

from sublens.audit.run import audit
from sublens.backends import compiler
from sublens.engine.interventions import AlongDirections
from sublens.model import cache
from sublens.protocol.requests import Chat
from tests.page import driving
from tests.page.conftest import browser, live, new_page  # noqa: F401 - these are fixtures
from tests.support.engines import tiny_engine, tiny_options
from tests.support.server import Server
from tests.support.tiny import save_tiny_model
from tests.support.turns import assert_same_frames, chat, connected, run, run_together, turn

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="compiling needs a C++ compiler")


@pytest.fixture(scope="module")
def server(tiny_folder):
    with Server(tiny_folder("mistral"), "--lens", "logit", compiled=True) as server:
        yield server


@pytest.fixture(scope="module")
def served(server):
    """What a server with an empty cache does, from its start until it has compiled."""
    with connected(server) as socket:
        health_before, before = server.get("/healthz")[1], turn(socket, chat("Rivers", max_tokens=40))
        server.wait_until(lambda status, body: not body["tuning"])
        return health_before, before, turn(socket, chat("Rivers", max_tokens=40))


def test_chat_works_at_once_and_moves_to_the_compiled_path(served):
    health_before, before, after = served
    assert b'"tuning":true' in health_before
    assert (before[-1]["path"], after[-1]["path"]) == ("plain", "compiled")
    assert (after[0]["type"], after[0]["path"], after[0]["tuning"]) == ("status", "compiled", False)
    assert_same_frames(after, before)


def test_the_cached_step_serves_other_weights_and_layers_past_its_buffers(served, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SPARE_ON_CPU", 20)
    folder = save_tiny_model(tmp_path / "model", "mistral", seed=5)
    compiled, plain = (tiny_engine(folder, layers="all", compile=flag) for flag in (True, False))
    assert compiled.readiness().path == "compiled"
    compiled.format.stop_ids = plain.format.stop_ids = set()
    request = {"prompt": "The", "max_tokens": 300, "temperature": 0}
    assert_same_frames(run(compiled, request), run(plain, request))


def test_edits_on_the_compiled_path_equal_those_on_the_plain_one(served, tiny_folder):
    compiled, plain = (tiny_engine(tiny_folder("mistral"), compile=flag) for flag in (True, False))
    swap = {"op": "swap", "word": "France", "to": "China", "layers": [0, 1, 2]}
    steer = {"op": "steer", "word": "China", "strength": 0.5, "layers": [1, 2], "from_pos": 8, "to_pos": 12}
    ablate = {"op": "ablate", "word": "France", "strength": 0.6, "layers": [0, 2]}
    for stack in (
        [swap],
        [swap | {"both_ways": True}],
        [steer],
        [ablate],
        [swap, steer, ablate],
        [steer, ablate, swap],
    ):
        request = {"prompt": "The capital of France", "max_tokens": 20, "temperature": 0, "interventions": stack}
        found = run(compiled, request)
        assert (found[-1]["path"], found[-1]["timings"]["reply_tokens"]) == ("compiled", 20)
        assert_same_frames(found, run(plain, request))


def test_the_audit_covers_the_compiled_path_on_a_recurrent_cache(tiny_folder):
    report = audit(tiny_options(tiny_folder("qwen3_5_text"), compile=True))
    assert report.passed
    assert any(name == "edited turn, compiled" for _, name in report.agreements)


def test_with_no_compiler_the_plain_path_serves(tiny_folder, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    status = tiny_engine(tiny_folder(), compile=True).readiness()
    assert (status.path, status.tuning, "C++ compiler" in status.message) == ("plain", False, True)


@pytest.mark.parametrize("damage", [lambda data: data[:-99], lambda data: data[:9000] + bytes(9000) + data[18000:]])
def test_a_damaged_step_is_never_run_and_a_failed_build_leaves_the_plain_path(
    damage, served, tiny_folder, tmp_path, monkeypatch
):
    stem = tiny_engine(tiny_folder("mistral"), compile=True).runner.compiler._stem
    whole = compiler.find_step(stem)
    (tmp_path / whole.name).write_bytes(damage(whole.read_bytes()))
    monkeypatch.setattr(compiler, "cached_assets_path", lambda *_: tmp_path)
    engine = tiny_engine(tiny_folder("mistral"), compile=True)
    assert engine.readiness().tuning and not (tmp_path / whole.name).exists()
    engine.runner.compiler._builder.kill()
    engine.runner.compiler.poll(wait=True)
    assert "did not compile" in engine.readiness().message
    assert run(engine, chat("Rivers"))[-1]["path"] == "plain"


def test_chats_that_share_compiled_steps_give_exactly_what_each_gives_alone(served, tiny_folder):
    engine = tiny_engine(tiny_folder("mistral"), compile=True)
    swap = [{"op": "swap", "word": "France", "to": "China"}]
    requests = [chat("Rivers run " * n, max_tokens=10 + 3 * n, interventions=swap * (n % 2)) for n in range(1, 7)]
    alone = [run(engine, request) for request in requests]
    engine.clear_caches()
    for together, expected in zip(run_together(engine, requests), alone, strict=True):
        assert together[1:-1] == expected[1:-1]


def test_a_failure_in_an_edit_comes_out_of_the_compiled_step(served, tiny_folder, monkeypatch):
    engine = tiny_engine(tiny_folder("mistral"), compile=True)
    events = engine.stream(Chat(**chat("Rivers", interventions=[{"op": "ablate", "word": "Paris"}])))
    next(event for event in events if getattr(event, "phase", "") == "thinking")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(AlongDirections, "_change", interrupt)
    with pytest.raises(KeyboardInterrupt):
        list(events)


def test_the_builder_ends_with_the_server(tiny_folder):
    with Server(tiny_folder("qwen3"), "--lens", "logit", compiled=True) as server:
        (builder,) = psutil.Process(server.process.pid).children()
    deadline = time.monotonic() + 10  # Far less than a build takes.
    while builder.is_running() and builder.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_edit_made_in_the_page_runs_on_the_compiled_path(served, server, live, tiny_folder, tmp_path):  # noqa: F811
    """This is here and not with the page's tests, so that it uses the step that this module has built."""
    page = live(server)
    driving.chat(page, "The capital of France")
    driving.button(page, "Inject a word").click()
    page.get_by_label("Word", exact=True).fill("China")
    page.get_by_label("Strength").fill("2")
    driving.button(page, "Run").click()
    expect(page.locator("#verdict .verdict")).to_be_visible()
    clean, edited = driving.saved(page, tmp_path)["done"]
    assert (clean.path, edited.path) == ("compiled", "compiled") and edited.text != clean.text
    steer = {"op": "steer", "word": "China", "strength": 2}
    request = chat("The capital of France", max_tokens=5, temperature=0, interventions=[steer])
    assert edited.text == run(tiny_engine(tiny_folder("mistral"), lens="logit"), request)[-1]["text"]
