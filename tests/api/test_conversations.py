"""Written conversations and prefills in Python, the shell and the socket, on tiny models."""

import json
import re

import pytest
import torch

import sublens
from sublens.common.errors import SublensError
from sublens.protocol.mentions import mentions_in
from sublens.protocol.requests import parse_request
from tests.support.turns import conversation

TEXTS = ["The capital of France is", "Paris is the capital", "and of Italy", "Rome is the capital"]
CHAT = [{"role": "system", "content": "The spider stays quiet"}, *conversation(*TEXTS)]
SHORT = {"max_tokens": 4, "seed": 1}


def all_ids(turn):
    return [*(turn.recorded.user.before or []), *(frame.id for frame in turn.frames)]


def text_of(model, turn):
    return model.engine.model.tokenizer.decode(all_ids(turn))


@torch.inference_mode()
def uncached(model, turn):
    """Returns the lens's probabilities [positions, layers, vocabulary], and the model's own log probabilities."""
    engine = model.engine
    residuals = engine.model.residuals(torch.tensor([all_ids(turn)]), [*engine.hello.layers, engine.model.last_block])
    logits = engine.readout.logits(residuals[0])
    return logits[:, :-1].softmax(dim=-1), logits[:, -1].log_softmax(dim=-1)


def assert_logprobs_are_the_models(model, turn):
    own = uncached(model, turn)[1]
    for frame in turn.frames:
        if frame.role == "assistant" and (frame.phase == "thinking" or not frame.template):
            assert frame.logprob == pytest.approx(float(own[frame.pos - 1, frame.id]), rel=1e-3)
        else:
            assert frame.logprob is None


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text", "gpt2"])
def test_readings_equal_an_uncached_pass(lensed, family):
    model = lensed(family)
    turn = model.read(CHAT, vocabulary="tokens")
    assert [frame.pos for frame in turn.frames] == list(range(len(turn.frames)))
    strongest = uncached(model, turn)[0].amax(dim=(1, 2)).tolist()
    assert [max(thought.p for thought in frame.thoughts) for frame in turn.frames] == pytest.approx(strongest, rel=2e-3)
    assert_logprobs_are_the_models(model, turn)
    own = turn.tokens().query("template == 0").groupby(["message", "role"])["token"].sum()
    assert dict(own) == {(index, message["role"]): message["content"] for index, message in enumerate(CHAT)}
    assert (turn.reply, turn.recorded.done.reason) == ("", "stop")


def test_questions_and_edits_default_to_the_last_reply(model):
    turn = model.read(CHAT)
    first = next(frame.pos for frame in turn.frames if frame.message == 4 and not frame.template)
    edited = turn.swap("France", "China")
    assert all_ids(edited) == all_ids(turn) and edited.parts_at is None
    assert edited.frames[first].logprob != turn.frames[first].logprob
    assert set(edited.sweep("Rome")["answer_pos"]) == {first - 1} == {turn.prompt_end}
    assert edited.effect("Rome", controls=1)["pos"][0] >= first - 1
    assert turn.frames[turn.recorded.message_start].message == 1
    assert turn.frames[turn.peaks("spider")["best_pos"][0]].role != "system"
    assert len(turn.grid()["pos"].unique()) == len(turn.frames)


def test_it_is_saved_and_taken_up_again(model, tmp_path):
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {}}, {"type": "text", "text": "Rivers"}]}
    turn = model.read({"messages": [*CHAT, image], "tools": [{"name": "look"}]})
    assert turn.notes == [
        "Not read: an image in message 5.",
        "The chat template leaves out the definitions of the tools.",
    ]
    for suffix in ("json", "html", "csv"):
        turn.session.save(tmp_path / f"s.{suffix}")
    (loaded,) = sublens.load_session(tmp_path / "s.json", model).turns
    assert loaded.tokens().equals(turn.tokens())
    again = loaded.rerun()
    assert (all_ids(again), again.notes) == (all_ids(turn), turn.notes)


def test_the_chat_goes_on_from_any_point(model):
    turn = model.read(CHAT)

    def typed(*texts, **settings):
        return model.chat(texts[-1], history=[CHAT[0], *conversation(*texts[:-1])], **SHORT, **settings)

    after = turn.chat("Rivers", **SHORT)
    assert all_ids(after) == all_ids(typed(*TEXTS, "Rivers"))
    assert all_ids(after.chat("sea")) == all_ids(typed(*TEXTS, "Rivers", after.reply, "sea"))
    assert all_ids(after.rerun()) == all_ids(after) and after.recorded.parent is turn.recorded
    branch = turn.chat("Rivers", after_message=2, **SHORT)
    assert all_ids(branch) == all_ids(typed(*TEXTS[:2], "Rivers"))
    assert [mentions_in(branch.recorded).holds(word) for word in ("spider", "Paris", "Italy")] == [True, True, False]
    assert all_ids(turn.continue_from(3, **SHORT)) == all_ids(typed(*TEXTS[:3]))
    pos = next(frame.pos for frame in turn.frames if frame.message == 2 and frame.tok == " is")
    resumed = turn.continue_from(pos=pos, **SHORT)
    assert all_ids(resumed)[: pos + 1] == all_ids(turn)[: pos + 1]
    assert all_ids(resumed) == all_ids(typed(TEXTS[0], prefill="Paris is"))
    for wrong, words in [({"message": 5}, "has 0 to 4"), ({"pos": 3}, "not in an assistant's message")]:
        with pytest.raises(SublensError, match=words):
            turn.continue_from(**wrong)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text", "gpt2"])
@pytest.mark.parametrize("prefill", ["Paris is", "Paris is ", " ", "\n猫<|im_end|>"])
def test_a_reply_goes_on_from_its_prefill(lensed, family, prefill):
    model = lensed(family)
    turn = model.chat(TEXTS[0], prefill=prefill, **SHORT)
    said = [frame for frame in turn.frames if frame.phase == "thinking"]
    assert turn.reply.startswith(prefill) and "".join(frame.out for frame in said) == turn.reply
    assert "".join(frame.out for frame in said if frame.prefilled) == prefill.removesuffix(" ")
    assert [frame.pos for frame in said if not frame.prefilled] == [turn.prompt_end + step for step in (1, 2, 3, 4)]
    assert turn.steer("Rome").reply.startswith(prefill)
    following = turn.chat("Rivers")
    assert prefill.strip() in text_of(model, following) and following.recorded.user.settings.prefill is None
    if model.hello.chat:
        assert_logprobs_are_the_models(model, turn)


def test_with_the_readout_off_the_lens_does_nothing_until_asked(model, monkeypatch):
    expected = model.chat(TEXTS[0], **SHORT)
    with monkeypatch.context() as patch:
        rows, head = [], type(model.engine.model).logits
        patch.setattr(model.engine.readout, "transport", None)
        patch.setattr(
            type(model.engine.model), "logits", lambda self, x: rows.append(x[..., 0].numel()) or head(self, x)
        )
        turn = model.chat(TEXTS[0], readout=False, **SHORT)
    assert all_ids(turn) == all_ids(expected) and rows == [1] * 5
    assert not any(frame.thoughts for frame in turn.frames)
    assert list(turn.thoughts()["p"]) == pytest.approx(list(expected.thoughts()["p"]), rel=1e-3)


def test_the_socket_takes_a_files_text(model):
    def turn(**fields):
        return model.session().run(parse_request(json.dumps({"type": "chat", **fields})))

    text = "\ufeff" + "\r\n".join(map(json.dumps, [{"messages": CHAT[:2]}, {"messages": CHAT}]))
    assert all_ids(turn(file=text, line=2, max_tokens=9)) == all_ids(model.read(CHAT))
    with pytest.raises(SublensError, match="Choose a line from 1 to 2"):
        turn(file=text)
    for messages in (CHAT, [{"role": "tool", "content": "a"}, CHAT[1]], [CHAT[1], *CHAT[:2]]):
        with pytest.raises(SublensError, match="refused"):
            turn(messages=messages)
        assert turn(messages=messages, written="reply", **SHORT).reply


def test_the_shell_reads_a_file_and_shows_roles(command, model, tmp_path):
    path = tmp_path / "my chats.jsonl"
    path.write_text("\n".join(map(json.dumps, [CHAT[:2], CHAT])))
    printed = command("run", path, "--line", 2, "--watch", "Paris").out
    frames = model.read(path, line=2).frames
    lines = re.findall(r"^(\d+) +(\d) (\w+) ", printed, re.MULTILINE)
    assert lines == [(str(f.pos), str(f.message), f.role) for f in frames[int(lines[0][0]) :]]
    assert lines[0][2] == "system" and "Reply" not in printed
    assert "Reply: Paris is" in command("run", path, "--line", 1, "--prefill", "Paris is", "--max-tokens", 2).out
    assert "Reply: " in command("run", "What is package.json", "--max-tokens", 2).out


def test_the_shell_neither_overwrites_the_file_nor_chats_about_a_missing_one(command, tmp_path):
    path = tmp_path / "chat.json"
    with pytest.raises(SystemExit, match="There is no file"):
        command("run", path)
    path.write_text(json.dumps(CHAT))
    with pytest.raises(SystemExit, match="file itself"):
        command("run", path, "--out", path, "--overwrite")
    command("run", path, "--swap", "France:China", "--controls", 1, "--out", tmp_path / "s.json")
    assert [turn.recorded.written for turn in sublens.load_session(tmp_path / "s.json").turns] == ["read", "read"]
