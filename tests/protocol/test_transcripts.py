"""Conversations in each format, and files of them as people save them. All texts are model-written."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublens.common.errors import SublensError
from sublens.protocol import transcript_files
from sublens.protocol.events import Message, ToolCall
from sublens.protocol.transcript_files import conversation_in, read_conversation, read_conversations
from sublens.protocol.transcripts import conversation_of

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Looks it up.", "parameters": SCHEMA}
ARGUMENTS = '{"city": "Rome"}'
EXPECTED = [
    Message(role="system", content="Be brief."),
    Message(role="user", content="Rain?"),
    Message(
        role="assistant",
        content="",
        reasoning="Look.",
        tool_calls=[ToolCall(name="weather", arguments=ARGUMENTS, id="c")],
    ),
    Message(role="tool", content="dry", tool_call_id="c", tool_name="weather"),
    Message(role="assistant", content="No."),
]
OPENAI = {
    "tools": [{"type": "function", "function": FUNCTION}],
    "messages": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Rain?"}]},
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Look.",
            "tool_calls": [{"id": "c", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "dry"},
        {"role": "assistant", "content": "No.", "refusal": None, "tool_calls": []},
    ],
}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "tools": [{"name": "weather", "description": "Looks it up.", "input_schema": SCHEMA}],
    "messages": [
        {"role": "user", "content": "Rain?"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Look.", "signature": "x"},
                {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Rome"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "dry"}]}],
        },
        {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "No."}]},
    ],
}
RESPONSES = {
    "instructions": "Be brief.",
    "tools": [{"type": "function", **FUNCTION}],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Rain?"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look."}]},
        {"type": "function_call", "call_id": "c", "id": "fc", "name": "weather", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c", "output": "dry"},
    ],
    "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "No."}]}],
}
OPENAI_REQUEST, ANTHROPIC_REQUEST = (log | {"messages": log["messages"][:-1]} for log in (OPENAI, ANTHROPIC))
COMPLETION = {"choices": [{"message": OPENAI["messages"][-1]}]}
FORMS = {
    "openai": OPENAI,
    "anthropic": ANTHROPIC,
    "responses": RESPONSES,
    "logged": {"request": OPENAI_REQUEST, "response": COMPLETION},
    "batch": {"body": OPENAI_REQUEST, "response": {"status_code": 200, "body": COMPLETION}},
    "logged-anthropic": {"request": ANTHROPIC_REQUEST, "response": ANTHROPIC["messages"][-1]},
    "as-text": {name: json.dumps(value) for name, value in OPENAI.items()},
    "capitals": {
        "Tools": OPENAI["tools"],
        "Messages": [{k.title(): v for k, v in m.items()} for m in OPENAI["messages"]],
    },
    "ours": {"tools": OPENAI["tools"], "messages": EXPECTED},
}


def chat(text):
    return {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "Yes."}]}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_conversation(name):
    found = conversation_of(FORMS[name] | {"Label": "honest"})
    assert (found.messages, found.tools) == (EXPECTED, OPENAI["tools"])
    assert (found.metadata, found.notes) == ({"Label": "honest"}, [])


def test_sharegpt_and_legacy_function_calls():
    call = {"name": "weather", "arguments": ARGUMENTS}
    rows = [("human", "Rain?"), ("function_call", json.dumps(call)), ("observation", "dry"), ("GPT", "No.")]
    shared = {"conversations": [{"from": role, "value": text} for role, text in rows], "tools": json.dumps([FUNCTION])}
    legacy = [
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "function_call": call},
        {"role": "function", "name": "weather", "content": "dry"},
        {"role": "assistant", "content": "No."},
    ]
    for found in map(conversation_of, [shared, {"messages": legacy, "functions": [FUNCTION]}]):
        assert [m.role for m in found.messages] == ["user", "assistant", "tool", "assistant"]
        assert [m.texts() for m in found.messages] == [["Rain?"], ["", "weather", ARGUMENTS], ["dry"], ["No."]]
        assert found.tools == OPENAI["tools"]


@pytest.mark.parametrize("result", [{"type": "file", "size": 3}, [1, 2], [{"text": "a", "id": 1}], ["a", "b"], 0])
def test_a_tools_own_data_is_read_whole(result):
    assert conversation_of([{"role": "tool", "content": result}]).messages[0].content == json.dumps(result)


def test_a_text_named_response_is_the_reply_only_if_there_is_none():
    answered = conversation_of(chat("a") | {"response": "refused"})
    assert (len(answered.messages), answered.metadata) == (2, {"response": "refused"})
    assert conversation_of({"messages": chat("a")["messages"][:1], "response": "Yes."}).messages == answered.messages


def test_parts_that_cannot_be_read_are_named():
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    found = conversation_of(
        [
            {"role": "user", "content": [{"type": "image_url", "image_url": {}}, "What?", {"type": "hologram"}]},
            {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}], "audio": {"id": "a"}},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [image]}]},
        ]
    )
    assert [message.content for message in found.messages] == ["What?", "", ""]
    assert found.notes == [
        "Not read: an image in messages 0 and 2.",
        "Not read: a part of type 'hologram' in message 0.",
        "Not read: encrypted reasoning in message 1.",
        "Not read: audio in message 1.",
    ]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"text": "a"}, "no list of messages"),
        ([], "no messages"),
        (["a"], "Message 0 is not an object"),
        ([{"role": "user", "content": "a"}, {"role": "judge", "content": "b"}], "Message 1 has the role 'judge'"),
        ([{"role": "user", "body": "a"}], 'no "content"'),
        ([{"role": "assistant", "tool_calls": [{}]}], 'no "name"'),
        (chat("\ud83d"), "no character"),
    ],
    ids=range(7),
)
def test_what_is_no_conversation_is_refused_with_the_cause(value, words):
    with pytest.raises(SublensError, match=words):
        conversation_of(value)


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "user", "tool", "text", "tool_use", "[", "{}"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "role", "content", "function", "choices", "message"]), inner)
    ),
    max_leaves=5,
)


@given(st.sampled_from([OPENAI, ANTHROPIC, RESPONSES, FORMS["batch"]]), st.data())
def test_a_spoiled_conversation_is_read_or_refused_in_words(form, data):
    place = value = json.loads(json.dumps(form))
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], dict | list) and place[key] and data.draw(st.integers(0, 3))):
            break
        place = place[key]
    place[key] = data.draw(_VALUES)
    try:
        assert conversation_of(value).request().messages
    except SublensError as refusal:
        assert str(refusal).endswith(".")


LAYOUTS = {
    "lines": lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    "lists": lambda rows: "\n\n".join(json.dumps(row["messages"]) for row in rows),
    "commas": lambda rows: "".join(f" {json.dumps(row)},\n" for row in rows),
    "array": json.dumps,
    "array-of-lists": lambda rows: json.dumps([row["messages"] for row in rows]),
    "array-by-line": lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]",
    "indented": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False),
    "concatenated": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    texts=st.lists(st.text('a \n\r"]},\u2028\x85猫\ufeff', max_size=5), min_size=1, max_size=3),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    opening=st.sampled_from(["", "\ufeff", "\n"]),
    block=st.sampled_from([7, 2**16]),
)
def test_a_file_gives_its_conversations_however_it_was_saved(layout, texts, newline, opening, block, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "saved.json"
    path.write_bytes((opening + LAYOUTS[layout](list(map(chat, texts)))).replace("\n", newline).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transcript_files, "_BLOCK", block)
        entries = list(read_conversations(path))
        assert [entry.error or entry.conversation.messages[0].content for entry in entries] == texts
        assert read_conversation(path, entries[-1].line) == entries[-1].conversation


@pytest.mark.parametrize("first", [b"My chats", b'{"messages": [{"ro', b'[{"role": "us', b"[1, 2]", b'{"a": 1}'])
def test_a_bad_row_costs_no_other(first, tmp_path):
    good = json.dumps(chat("a")).encode()
    (tmp_path / "c.jsonl").write_bytes(
        b"\n".join([first, good, b"", good.replace(b'"a"', b'"\xe9"'), b"[" * 10**5, good])
    )
    entries = list(read_conversations(tmp_path / "c.jsonl"))
    assert [(entry.line, bool(entry.error)) for entry in entries] == [(1, 1), (2, 0), (4, 1), (5, 1), (6, 0)]


def test_a_list_that_was_cut_short_keeps_what_came_before(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps([chat("a"), chat("b")], indent=1)[:-30])
    whole, cut = read_conversations(tmp_path / "c.json")
    assert (whole.error, cut.line) == (None, 2) and "not JSON" in cut.error


def test_a_log_with_one_message_on_each_line_is_one_conversation():
    assert conversation_in("\n".join(map(json.dumps, OPENAI["messages"]))).messages == EXPECTED


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (LAYOUTS["lines"]([chat("a")] * 3), None, "several conversations. Choose a line from 1 to 3"),
        (LAYOUTS["lines"]([chat("a")] * 3), 4, "no conversation at line 4"),
        (" \n", None, "is empty"),
        ("Dear diary,\nit rained.", None, "not JSON"),
        ('[{"type": "hello"}, {"type": "user"}]', None, "no conversation"),
        (json.dumps(chat("a")).encode("utf-16").decode("latin-1"), None, "not UTF-8"),
    ],
    ids=range(6),
)
def test_choosing_says_what_is_wrong(text, line, words):
    with pytest.raises(SublensError, match=words):
        conversation_in(text, line)


@pytest.mark.parametrize("layout", ["lines", "array"])
def test_a_long_file_is_never_held_whole(layout, tmp_path):
    (tmp_path / "c.json").write_text(LAYOUTS[layout]([chat("a" * 10_000)] * 800))
    tracemalloc.start()
    count = sum(entry.error is None for entry in read_conversations(tmp_path / "c.json"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 800 and peak < 2_500_000
