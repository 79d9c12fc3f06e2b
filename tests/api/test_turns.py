import numpy
import pytest

import sublens
from sublens.protocol.events import Message
from sublens.protocol.requests import Chat

SHORT = {"max_tokens": 4, "seed": 1}
CAPITAL = "The capital of France is"


def ids_of(turn):
    return [*(turn.recorded.user.before or []), *(frame.id for frame in turn.frames)]


def direct(model, messages, **settings):
    roles = ["user", "assistant"] * len(messages)
    request = Chat(messages=[Message(role=r, content=c) for r, c in zip(roles, messages, strict=False)], **settings)
    user, *frames, _ = model.engine.stream(request)
    return [*(user.before or []), *(frame.id for frame in frames)]


def test_a_chat_goes_on_and_branches(model):
    first = model.chat("one", **SHORT)
    session = first.session
    second, third, branch = session.chat("two"), session.chat("three"), first.chat("other", seed=2)
    assert ids_of(third) == direct(model, ["one", first.reply, "two", second.reply, "three"], **SHORT)
    assert ids_of(branch) == direct(model, ["one", first.reply, "other"], max_tokens=4, seed=2)
    assert ids_of(session.chat("one", after=None, **SHORT)) == ids_of(first)
    assert session.table("turns")["follows"].fillna(0).tolist() == [0, 1, 2, 1, 0]


def test_a_given_history_and_system_prompt_stay_in_force(model):
    history = [{"role": "user", "content": "Rome"}, {"role": "assistant", "content": "Italy"}]
    first = model.chat("Paris", history=history, system="Quiet", **SHORT)
    text = model.engine.model.tokenizer.decode(ids_of(first.chat("Water", max_tokens=0)))
    assert [text.count(word) for word in ("Quiet", "Rome", "Italy", "Paris", "Water")] == [1] * 5
    assert ids_of(first.rerun()) == ids_of(first)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_raw_text_is_read_alone(lensed, family):
    session = lensed(family).session()
    chats = [session.chat("one", **SHORT), session.chat("two")]
    turn = session.read(CAPITAL)
    assert "".join(turn.tokens()["token"]) == CAPITAL and turn.reply == ""
    assert [ids_of(again.rerun()) for again in (turn, *chats)] == [ids_of(again) for again in (turn, *chats)]


def test_leaving_a_stream_keeps_its_turn_and_the_session(model, tmp_path):
    session = model.session()
    stream = session.stream("one", max_tokens=50, seed=1)
    seen = [next(frame for frame in stream if frame.phase == "thinking")]
    session.turns[0].watch("Paris", lens="logit")
    session.chat("two", max_tokens=2)
    session.save(tmp_path / "s.json")
    reopened = sublens.load_session(tmp_path / "s.json")
    assert reopened.table("turns")["reason"][0] == "cancelled" and reopened.turns[0].reply == seen[0].out
    assert len(reopened.turns[0].watch("Paris", lens="logit")) > 0


@pytest.mark.parametrize("passes", [1, 2, 4])
def test_ctrl_c_in_the_middle_of_a_pass_leaves_all_usable(model, passes):
    expected = model.chat(CAPITAL, **SHORT)
    expected.steer("Paris")  # A model's first steer makes a pass of its own, before any turn opens.
    session, block, calls = model.session(), model.engine.model.blocks[1], []

    def interrupt(*_):
        calls.append(1)
        if len(calls) == passes:
            raise KeyboardInterrupt

    with block.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        session.chat(CAPITAL, edits=sublens.steer("Rome"), **SHORT)
    again = session.chat(CAPITAL, after=None, **SHORT)
    assert again.thoughts().equals(expected.thoughts()) and not block._forward_hooks
    assert session.table("turns")["reason"].tolist() == ["cancelled", "length"]


def test_a_word_watched_live_or_later_reads_the_same(model):
    live = model.chat(CAPITAL, watch="Paris", **SHORT)
    later = model.chat(CAPITAL, **SHORT).watch(["Paris"])
    assert live.session.events[-1].type == "done" and len(later) == len(live.frames) * len(model.hello.layers)
    assert later["rank"].tolist() == live.watch()["rank"].tolist()
    assert later["p"].tolist() == pytest.approx(live.watch()["p"].tolist(), rel=1e-3)


def test_peaks_agree_with_the_watched_table(model):
    turn = model.chat(CAPITAL, system="Be quiet", **SHORT)
    table = turn.watch("Paris", "Rome", lens="logit", layers="all")
    table = table[table["pos"] >= turn.tokens().query("template == 0")["pos"].min()]
    table = table[table["layer"] < model.hello.n_layers - 1]
    peaks = turn.peaks("Paris", "Rome", lens="logit", layers="all").set_index("word")
    assert peaks["best_rank"].to_dict() == table.groupby("word")["rank"].min().to_dict()
    assert peaks["best_p"].to_dict() == table.groupby("word")["p"].max().to_dict()
    pos = numpy.int64(peaks["best_pos"]["Rome"])
    there = turn.watch("Rome", lens="logit", layers="all", from_pos=pos, to_pos=pos).set_index("layer")
    assert there["rank"][peaks["best_layer"]["Rome"]] == peaks["best_rank"]["Rome"]


def test_the_last_block_of_the_grid_is_the_next_token(model):
    grid = model.read(CAPITAL).grid(layers="all", vocabulary="tokens")
    last = grid[grid["layer"] == model.hello.n_layers - 1]
    top, following = (last[last["kind"] == kind]["word"].tolist() for kind in ("top", "next"))
    assert top == following and len(top) == 10 * grid["pos"].nunique()


def test_edits_rerun_with_the_same_seed_stack_and_stay(model):
    clean = model.chat(CAPITAL, max_tokens=4)
    assert clean.steer("Rome", strength=0).reply == clean.reply
    edited = clean.swap("France", "China").ablate("Paris", layers=range(1, 3), from_pos=2)
    assert [edit.op for edit in edited.chat("and").edits] == ["swap", "ablate"]
    assert edited.edits[1].layers == [1, 2] and not edited.thoughts().equals(clean.thoughts())
    assert ids_of(edited.rerun(edits=[])) == ids_of(clean)
    assert clean.session.table("turns")["seed"].nunique() == 1


def test_an_edited_turn_is_compared_with_the_one_that_it_reruns(model):
    clean = model.read(CAPITAL, max_tokens=8, seed=1)
    edited = clean.steer("Rome", strength=2)
    parted = edited.parts_at
    assert ids_of(clean)[:parted] == ids_of(edited)[:parted] and ids_of(clean)[parted] != ids_of(edited)[parted]
    shifts = edited.compare().set_index("word")
    for turn, run in ((clean, "baseline"), (edited, "edited")):
        totals = turn.thoughts(to_pos=parted - 1).groupby(["word", "pos"])["p"].max().groupby("word").sum()
        assert shifts[run][shifts[run] > 0].to_dict() == pytest.approx(totals.to_dict(), rel=1e-3)
    assert shifts.index[0] == "rome"

    same = clean.steer("Rome", strength=0)
    assert same.parts_at is None and same.compare()["change"].abs().max() < 1e-4
    ended = clean.frames.pop()
    assert same.parts_at is None
    clean.recorded.done.reason = "stop"
    assert same.parts_at == ended.pos


def test_a_number_is_a_word_and_one_edit_is_a_list(model):
    turn = model.read(CAPITAL, watch=12, edits={"op": "steer", "word": "Rome"})
    assert turn.peaks(12, [numpy.int64(3)])["word"].tolist() == ["12", "3"] and len(turn.edits) == 1
    assert model.batch([CAPITAL], watch="Paris, Rome")["word"].tolist() == ["Paris", "Rome"]


def test_an_effect_is_the_difference_between_the_two_turns(model):
    clean = model.read(CAPITAL)
    edited = clean.steer("Paris", strength=0.5)
    pos = clean.frames[-1].pos
    row = edited.effect("Paris", pos=pos, controls=3).set_index("answer").loc["Paris"]
    for turn, run in ((clean, "clean"), (edited, "edited")):
        assert row[run] == pytest.approx(turn.watch("Paris", layers="all", from_pos=pos)["p"].iloc[-1], rel=1e-3)
    sweep = edited.sweep("Paris", width=1)
    assert sweep["clean"][0] == pytest.approx(row["clean"], rel=1e-3) and set(sweep["whole"]) == {0, 1}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.chat("a", temprature=0), "no setting temprature"),
        (lambda model: model.chat("a", temperature=-1), "temperature"),
        (lambda model: model.chat(["a"]), "valid string"),
        (lambda model: model.read("a", system="b"), "no system prompt"),
        (lambda model: model.read("a").watch(), "No word was watched"),
        (lambda model: model.read("a").watch("b", from_pos=9), "cover no position"),
        (lambda model: model.read("a").watch("b", layer=2), "layer"),
        (lambda model: model.read("a").thoughts(lens="second"), "second_lens"),
        (lambda model: model.read("a").steer("Rome", strenght=1), "strenght"),
        (lambda model: model.read("a b").steer({"a": ["b"], "c": ["d"]}), "one concept"),
        (lambda model: model.read("a").effect(), "edit|intervention"),
        (lambda model: model.read("a").compare(), "reruns no other"),
        (lambda model: model.read("a").peaks(object()), "valid string"),
        (lambda model: model.batch("The capital of France is " * 20), "put it in a list"),
        (lambda model: sublens.summarise(model.read("a").tokens()), "no column 'watched'"),
        (lambda model: model.session().chat("a", after=model.read("a")), "another session"),
    ],
)
def test_a_mistake_is_named(model, call, cause):
    with pytest.raises(sublens.SublensError, match=cause):
        call(model)
