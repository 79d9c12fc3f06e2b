"""Written conversations, prefills and stop strings through each chat template."""

import json
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublens.protocol.requests import Chat
from sublens.protocol.transcripts import conversation_of
from tests.model import test_reasoning, test_text
from tests.model.templates import REAL, STAND_INS
from tests.model.test_reasoning import EVERY_TEMPLATE, ids_of
from tests.protocol.test_transcripts import OPENAI
from tests.support.turns import conversation

TEXTS = ["The capital of France?", "Paris", "And Italy?", "Rome 猫"]
REASONERS = [name for name, template in (STAND_INS | REAL).items() if "reasoning" in template.thought]
kit = test_reasoning.kit


def parts(prompt):
    """Returns the text of each run of tokens that one part of one message holds."""
    runs = groupby(zip(prompt.labels, prompt.pieces, strict=True), lambda pair: pair[0])
    return {label: "".join(piece for _, piece in run).strip() for label, run in runs if label.kind != "template"}


def read(name, messages):
    return test_text.kit(name).format.encode(conversation_of(messages).request())


@EVERY_TEMPLATE
def test_tokens_are_the_templates_own_and_know_their_messages(kit):
    messages = [{"role": "system", "content": "quiet"}, *conversation(*TEXTS)]
    prompt = kit.model.engine.format.encode(Chat(messages=messages, written="read"))
    switch = {kit.template.switch[0]: kit.template.switch[1]} if kit.template.switch else {}
    assert prompt.ids == kit.tokenizer.apply_chat_template(messages, return_dict=False, **switch)
    assert parts(prompt) == {(m["role"], index, "text"): m["content"] for index, m in enumerate(messages)}
    second = "".join(piece for piece, label in zip(prompt.pieces, prompt.labels, strict=True) if label.message == 3)
    assert second.startswith(kit.template.header + TEXTS[2])
    assert (prompt.turn_start, prompt.notes) == (0, [])


@EVERY_TEMPLATE
@pytest.mark.parametrize("written", ["read", "reply"])
def test_each_part_of_an_agents_transcript_is_read_or_named(kit, written):
    late = {"role": "system", "content": "Be kind."}
    found = conversation_of(OPENAI | {"messages": [*OPENAI["messages"], late, {"role": "user", "content": "Snow?"}]})
    prompt = kit.model.engine.format.encode(found.request(written=written))
    read, notes = parts(prompt), " ".join(prompt.notes)
    assert (read["tool", 3, "text"], read["assistant", 4, "text"], read["user", 6, "text"]) == ("dry", "No.", "Snow?")
    assert "Rome" in read.get(("assistant", 2, "call"), "") or "tool calls of message 2" in notes
    assert (("assistant", 2, "reasoning") in read) != ("reasoning of message 2" in notes)
    assert (("system", 5, "text") in read) != ("system prompt of message 5" in notes)
    assert ("Looks it up." in "".join(prompt.pieces)) != ("definitions of the tools" in notes)


@pytest.mark.parametrize("kit", ["qwen3", "qwen3.5-4B", "llama3_2", "gemma4-31B-it", "glm4moe"], indirect=True)
def test_a_tools_result_is_answered_in_the_templates_own_tokens(kit):
    found = conversation_of(OPENAI | {"messages": OPENAI["messages"][:4]})
    prompt = kit.model.engine.format.encode(found.request(written="reply", thinking=True))
    messages = json.loads(json.dumps(OPENAI["messages"][:4]))
    messages[0]["role"], messages[1]["content"], messages[2]["content"] = "system", "Rain?", ""
    messages[2]["tool_calls"][0]["function"]["arguments"] = {"city": "Rome"}
    options = {"add_generation_prompt": True, "enable_thinking": True, "return_dict": False}
    assert prompt.ids == kit.tokenizer.apply_chat_template(messages, OPENAI["tools"], **options)
    own = "".join(prompt.pieces[prompt.turn_start :])
    assert "dry" in own and "Rome" not in own


@pytest.mark.parametrize("name", ["byte-level", "thinking"])
@given(st.lists(st.tuples(st.sampled_from(["system", "user", "tool"]), test_text.texts), min_size=1, max_size=4))
def test_any_text_stays_in_its_message_and_markers_stay_text(name, rows):
    def markers(prompt):
        return [id_ for id_ in prompt.ids if id_ in test_text.kit(name).vocabulary.markers]

    prompt = read(name, [{"role": role, "content": text} for role, text in rows])
    expected = {(role, index, "text"): text.strip() for index, (role, text) in enumerate(rows) if text.strip()}
    assert {label: text for label, text in parts(prompt).items() if text} == expected
    assert markers(prompt) == markers(read(name, [{"role": role, "content": "a"} for role, _ in rows]))


def test_a_template_that_refuses_the_system_role_still_reads_its_text():
    prompt = read("sentencepiece", [{"role": "system", "content": "quiet"}, *conversation("Rivers", "sea")])
    assert list(parts(prompt).values()) == ["quiet", "Rivers", "sea"]
    assert "refuses the system role" in prompt.notes[0]


def test_a_base_model_reads_each_message_on_its_own_line():
    prompt = read("base", conversation("The spider", "Its web"))
    assert "".join(prompt.pieces) == "<s>The spider\nIts web\n"
    assert list(parts(prompt)) == [("user", 0, "text"), ("assistant", 1, "text")]
    assert "no chat template" in prompt.notes[0]


@EVERY_TEMPLATE
@pytest.mark.parametrize("thinking", [False, True])
def test_a_prefill_starts_the_answer_and_stays_in_the_history(kit, thinking):
    turn = kit.model.chat(TEXTS[0], prefill="It is", thinking=thinking, max_tokens=0)
    assert (turn.reply, turn.reasoning, turn.recorded.done.answer) == ("It is", "", "It is")
    assert ids_of(turn.chat(TEXTS[2], max_tokens=0)) == kit.expected_ids([TEXTS[0], "It is", TEXTS[2]], thinking)


@pytest.mark.parametrize("kit", REASONERS, indirect=True)
def test_a_prefill_can_start_the_reasoning(kit):
    for prefill, answer in [("<think>\nwater", ""), ("<think>\nwater\n</think>\n\nParis", "Paris")]:
        turn = kit.model.chat(TEXTS[0], prefill=prefill, thinking=True, max_tokens=0)
        assert (turn.reasoning, turn.reply) == ("water", answer)
        written = kit.template.thought.format(reasoning="water", answer=answer)
        expected = kit.tokenizer.decode(kit.expected_ids(TEXTS[:1])) + written
        found = kit.tokenizer.decode([frame.id for frame in turn.frames])
        assert "".join(expected.split()).startswith("".join(found.split()))


@pytest.mark.parametrize("kit", ["opened-by-template"], indirect=True)
def test_a_stop_string_ends_the_answer_and_not_the_reasoning(kit):
    kit.will_write("down to the sea", reasoning="to the water")
    turn = kit.model.chat(TEXTS[0], thinking=True, stop=["sea", "o th"])
    done = turn.recorded.done
    assert (turn.reasoning, turn.reply, done.answer) == ("to the water", "down t", "down t")
    assert (done.reason, done.stop, done.text.endswith("down to the")) == ("stop", "o th", True)
