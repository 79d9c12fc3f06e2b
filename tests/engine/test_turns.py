import pytest
import torch

from sublens.common.errors import SublensError
from sublens.lens.readout import Readout
from sublens.protocol.events import Frame
from sublens.protocol.requests import Chat
from tests.support.engines import tiny_engine
from tests.support.tiny import CHATML, byte_level_tokenizer, save_tiny_model
from tests.support.turns import chat, frames, run


@pytest.fixture(scope="module")
def engine(tiny_folder):
    return tiny_engine(tiny_folder())


def test_a_turn_is_user_then_gapless_frames_then_done(engine):
    user, *middle, done = run(engine, chat("The spider 中文 🕷️", max_tokens=30))
    assert (user["type"], user["text"], done["type"]) == ("user", "The spider 中文 🕷️", "done")
    assert [frame["pos"] for frame in middle] == list(range(len(middle)))
    reading, thinking = frames(middle, "reading"), frames(middle, "thinking")
    assert middle == reading + thinking
    assert "".join(frame["tok"] for frame in reading if "template" not in frame) == user["text"]
    assert "".join(frame["out"] for frame in thinking) == done["text"] != ""
    assert (done["timings"]["read_tokens"], done["timings"]["reply_tokens"]) == (len(reading), len(thinking))


def test_greedy_tokens_are_those_of_generate(engine):
    events = run(engine, chat("The capital of France is", temperature=0, max_tokens=12))
    prompt = torch.tensor([[frame["id"] for frame in frames(events, "reading")]])
    expected = engine.model.network.generate(prompt, do_sample=False, max_new_tokens=12)[0]
    assert [frame["id"] for frame in frames(events)] == expected.tolist()


def test_the_resolved_seed_repeats_a_reply_and_another_seed_does_not(engine):
    first = run(engine, chat("Rivers", seed=None, max_tokens=20))
    seed = first[0]["settings"]["seed"]
    assert frames(run(engine, chat("Rivers", seed=seed, max_tokens=20))) == frames(first)
    assert len({run(engine, chat("Rivers", seed=seed))[-1]["text"] for seed in range(3)}) == 3


def test_no_tokens_only_reads(engine):
    events = run(engine, chat("Rivers", max_tokens=0))
    assert frames(events) == frames(events, "reading") != []
    assert (events[-1]["text"], events[-1]["reason"]) == ("", "length")


def test_a_reply_ends_at_the_end_of_turn_token_which_gets_no_frame(engine):
    end = engine.model.tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert end != engine.model.config.eos_token_id
    favour = torch.nn.functional.one_hot(torch.tensor(end), 512) * 100
    with engine.model.head.register_forward_hook(lambda _, __, logits: logits + favour):
        events = run(engine, chat("Rivers"))
    assert (frames(events, "thinking"), events[-1]["reason"]) == ([], "stop")


def test_a_reply_ends_where_the_context_does(engine):
    events = run(engine, {"prompt": " the" * 508, "max_tokens": 10**9, "temperature": 0})
    assert (events[0]["settings"]["max_tokens"], events[-2]["pos"], events[-1]["reason"]) == (4, 511, "length")


def test_the_system_prompt_is_read_as_template_and_recorded(engine):
    request = chat("Rivers")
    request["messages"].insert(0, {"role": "system", "content": "Be brief"})
    events = run(engine, request)
    assert events[0]["settings"]["system"] == "Be brief"
    assert "Be brief" in "".join(frame["tok"] for frame in frames(events, "reading") if frame.get("template"))


def test_cancel_takes_effect_before_the_next_step(engine):
    events = []

    def thinking():
        return [event for event in events if isinstance(event, Frame) and event.phase == "thinking"]

    for event in engine.stream(Chat(**chat("Rivers", max_tokens=100)), lambda: len(thinking()) >= 3):
        events.append(event)
        assert not any(block._forward_hooks for block in engine.model.blocks)
    assert (len(thinking()), events[-1].reason) == (3, "cancelled")
    assert events[-1].text == "".join(frame.out for frame in thinking())


def test_a_stream_that_is_not_finite_ends_in_an_error(engine):
    with engine.model.blocks[0].register_forward_hook(lambda _, __, output: output * torch.nan):
        _, error, done = run(engine, chat("Rivers"))
    assert "not finite" in error["message"]
    assert done["reason"] == "error"


def test_a_base_model_takes_raw_text(tiny_folder):
    engine = tiny_engine(tiny_folder("gpt2"))
    events = run(engine, chat("The capital of"))
    assert (engine.hello.chat, events[0]["settings"]["raw"]) == (False, True)
    assert frames(events) == frames(run(engine, {"prompt": "The capital of", "max_tokens": 6, "seed": 1}))


def test_a_template_that_crashes_refuses_the_request_and_no_more(tmp_path):
    template = "{% if messages[0].content == 'boom' %}{{ 1 // 0 }}{% endif %}" + CHATML
    engine = tiny_engine(save_tiny_model(tmp_path / "model", tokenizer=byte_level_tokenizer(template)))
    with pytest.raises(SublensError, match="ZeroDivisionError"):
        run(engine, chat("boom"))
    assert frames(run(engine, chat("Rivers")))


def test_running_out_of_memory_at_start_up_is_one_message(tiny_folder, monkeypatch):
    monkeypatch.setattr(Readout, "transport", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(SublensError, match="Not enough memory"):
        tiny_engine(tiny_folder())
