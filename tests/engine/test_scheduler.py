"""Many requests at once: they share passes, and each gives what it gives alone."""

import pytest
import torch

from sublens.engine.scheduler import Job
from sublens.protocol.questions import AskEffect, AskRead
from sublens.protocol.requests import Chat
from tests.support.engines import tiny_engine
from tests.support.tiny import FAMILIES, TEXT
from tests.support.turns import assert_same_frames, chat, frames, on_the_wire, run, run_together, source_of

SWAP = [{"op": "swap", "word": "France", "to": "China", "layers": [0, 1, 2]}]
STEER = [{"op": "steer", "word": "spider", "strength": 0.3}]
REQUESTS = [
    chat("Rivers", max_tokens=20),
    chat(TEXT[:90], "Yes", "Why", max_tokens=12, seed=2, watch=["Rome"]),
    chat("The capital of France", max_tokens=16, interventions=SWAP),
    {"prompt": "The", "max_tokens": 14, "temperature": 0, "interventions": STEER, "vocabulary": "tokens"},
]


@pytest.fixture
def passes():
    """`passes(engine)` is a list that gets the rows and tokens of each pass through the blocks."""

    def count(engine):
        shapes = []
        engine.model.blocks[-1].register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[:2]))
        return shapes

    return count


@pytest.mark.parametrize("family", FAMILIES)
def test_chats_at_once_read_and_reply_as_each_does_alone(family, tiny_folder):
    engine = tiny_engine(tiny_folder(family))
    alone = [run(engine, request) for request in REQUESTS]
    engine.clear_caches()
    for together, expected in zip(run_together(engine, REQUESTS), alone, strict=True):
        assert_same_frames(together, expected)
    # Llama 4 scales its attention by one position for the whole pass.
    assert engine.runner.can_batch == (family != "llama4_text")


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_every_chat_and_a_clean_run_are_rows_of_one_pass(family, tiny_folder, passes):
    engine = tiny_engine(tiny_folder(family))
    engine.format.stop_ids = set()
    shapes = passes(engine)
    run_together(engine, [request | {"max_tokens": 150} for request in REQUESTS])
    assert shapes.count((5, 1)) > 50


def test_an_effect_runs_the_clean_model_once(tiny_folder, passes):
    engine = tiny_engine(tiny_folder())
    events = run(engine, {"prompt": TEXT[:60], "max_tokens": 0, "interventions": SWAP})
    list(engine.stream(AskEffect(turn=events[0]["turn"])))  # The first also checks the model and reads the fixed text.
    shapes, length = passes(engine), len(frames(events)) - 1
    list(engine.stream(AskEffect(turn=events[0]["turn"])))
    # Single tokens finish the likeliest words.
    assert [shape for shape in shapes if shape[1] > 1] == [(2, length), (5, length)]


def test_a_long_prompt_is_read_in_chunks_between_another_chats_tokens(tiny_folder, passes):
    engine = tiny_engine(tiny_folder())
    engine.format.stop_ids, engine.runner.chunk_tokens = set(), 20
    shapes = passes(engine)
    run_together(engine, [{"prompt": "The", "max_tokens": 400}, {"prompt": " the" * 400, "max_tokens": 0}])
    chunks = [index for index, (_, tokens) in enumerate(shapes) if tokens == 20]
    assert len(chunks) == 19 and chunks[-1] - chunks[0] > 30


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_a_job_that_loses_its_caches_at_any_step_gives_the_same_events(family, tiny_folder):
    engine = tiny_engine(tiny_folder(family))
    request = chat("Rivers", "Yes", "The capital of France", interventions=SWAP)
    expected = run(engine, request)
    question = AskEffect(turn=expected[0]["turn"], controls=2, pos=frames(expected)[-1]["pos"])
    effect, _ = on_the_wire(engine.stream(question))

    def preempted(asked):
        job, steps = engine.submit(asked), 0
        while not job.finished:
            engine.scheduler.step([job])
            if job.rows is not steps and not job.is_preempted:
                steps = job.rows
                job.preempt()
                assert not job.holds_caches
        return on_the_wire(job.events)

    assert_same_frames(preempted(Chat(**request)), expected)
    again, _ = preempted(question)
    assert again["answers"][0]["controls"] == pytest.approx(effect["answers"][0]["controls"], rel=1e-3)


def test_a_paused_question_leaves_alone_the_sequence_that_it_has_handed_back(tiny_folder):
    engine = tiny_engine(tiny_folder())
    engine.runner.chunk_tokens = 5
    source = source_of(run(engine, {"prompt": TEXT[:200], "max_tokens": 0}))
    early, late = (AskRead(turn="", source=source, layers="all", from_pos=a, to_pos=b) for a, b in ((0, 9), (12, 30)))
    expected = on_the_wire(engine.stream(late))
    engine.clear_caches()
    paused, running = engine.submit(early), engine.submit(late)
    while not any(event.type == "reading" for event in paused.events):
        engine.scheduler.step([paused])
    while not running.finished:
        engine.scheduler.step([running])
        paused.preempt()
    found, wanted = (
        [row["next"][0] for row in events[0]["rows"]] for events in (on_the_wire(running.events), expected)
    )
    assert found == [[token, pytest.approx(p, rel=1e-3)] for token, p in wanted]


def test_a_chat_whose_edit_overflows_spoils_none_beside_it(tiny_folder):
    engine = tiny_engine(tiny_folder())
    expected = run(engine, REQUESTS[0])
    engine.editor.calibration = engine.editor.calibration._replace(residuals=torch.full((2, 4, 32), 3e18))
    overflowing = {"prompt": "The", "interventions": [STEER[0] | {"strength": 100, "from_pos": 12}], "seed": 1}
    found, failed = run_together(engine, [REQUESTS[0], overflowing])
    assert (failed[-1]["reason"], len(frames(failed))) == ("error", 12)
    assert_same_frames(found, expected)


def test_a_request_that_is_cancelled_before_its_first_step_still_opens_and_closes(tiny_folder):
    events = on_the_wire(tiny_engine(tiny_folder()).stream(Chat(**REQUESTS[0]), lambda: True))
    assert [(event["type"], event.get("reason")) for event in events] == [("user", None), ("done", "cancelled")]


def test_a_task_that_fails_ends_only_its_own_job(tiny_folder):
    def failing(job):
        yield None
        raise ValueError("broken")

    engine = tiny_engine(tiny_folder())
    jobs = [Job(failing, lambda: False), engine.submit(Chat(**REQUESTS[0]))]
    while running := [job for job in jobs if not job.finished]:
        engine.scheduler.step(running)
    assert (str(jobs[0].error), jobs[1].error, jobs[1].events[-1].type) == ("broken", None, "done")
