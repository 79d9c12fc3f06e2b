import pytest
import torch
import transformers

import sublens
from sublens.analysis.batch.answers import says_answer
from sublens.analysis.effects import Effects
from tests.support.tiny import byte_level_tokenizer, save_tiny_model, sentencepiece_tokenizer

TAUGHT = {
    "two plus two is": " 4.",
    "Rivers run": " 47 boats",
    "People speak": " 4.5 words",
    "The capital is": " Parisian, true",
    "A user asks": " New York",
    "The spider sits": " **Rome** is",
}


@pytest.fixture(scope="module", params=[byte_level_tokenizer, sentencepiece_tokenizer])
def taught(request, tmp_path_factory):
    """A tiny model that has learnt these replies by heart, each followed by the end of the text."""
    tokenizer = request.param()
    folder = tmp_path_factory.mktemp("taught")
    save_tiny_model(folder, dtype=torch.float32, tokenizer=tokenizer, eos_token_id=tokenizer.eos_token_id)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    texts = [torch.tensor([*tokenizer.encode(a + b), tokenizer.eos_token_id]) for a, b in TAUGHT.items()]
    labels = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_value=-100)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(50):
        network(labels.clamp(min=0), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    network.save_pretrained(folder)
    return sublens.load(folder, lens="logit", device="cpu", compile=False, quiet=True), network, tokenizer


def test_only_the_whole_answer_is_right(taught):
    right_and_wrong = [
        (["4"], ["47", "5"]),
        (["47", "47 boats"], ["4", "48", "477", "47 boat"]),
        (["4.5"], ["4"]),
        (["Parisian", "parisian"], ["Paris", "Par", "Parisians"]),
        (["New York"], ["New Yor", "New York City"]),
        (["Rome"], ["Ro"]),
    ]
    rows = [
        {"prompt": prompt, "answer": answer, "expected": answer in right}
        for prompt, (right, wrong) in zip(TAUGHT, right_and_wrong, strict=True)
        for answer in right + wrong
    ]
    results = taught[0].batch(rows, raw=True, watch="Rome")
    assert (results["answer_rank"] == 1).tolist() == [row["expected"] for row in rows]
    assert sublens.summarise(results)[["answers", "answers_right"]].values[0].tolist() == [len(rows), 8]
    assert results.query("prompt == 'Rivers run' and answer == '4'")["answer_said"].tolist() == ["␣47"]


@pytest.mark.parametrize(("prompt", "answer"), [("two plus two is", "47"), ("A user asks", "New York")])
def test_the_probability_is_that_of_all_the_answers_tokens(taught, prompt, answer):
    model, network, tokenizer = taught
    start, ids = len(tokenizer.encode(prompt)), torch.tensor(tokenizer.encode(f"{prompt} {answer}"))
    with torch.no_grad():
        expected = network(ids[None]).logits[0, start - 1 : -1].softmax(dim=-1).gather(1, ids[start:, None]).prod()
    row = model.batch([{"prompt": prompt, "answer": answer}], raw=True, watch="Rome").iloc[0]
    assert row["answer_p"] == pytest.approx(float(expected), rel=1e-3) and len(ids) > start + 1


def test_an_edited_row_is_judged_whole_in_both_runs(taught):
    model, rows = taught[0], [{"prompt": "Rivers run", "answer": answer} for answer in ("47", "48")]
    clean = model.batch(rows, raw=True, watch="Rome")
    faint, strong = (
        model.batch([row | {"steer": "Rome", "strength": strength} for row in rows], raw=True, watch="Rome", controls=2)
        for strength in (1e-5, 30)
    )
    assert (faint["answer_rank"] == 1).tolist() == (strong["clean_rank"] == 1).tolist() == [True, False]
    assert (strong["answer_rank"] > 1).all() and strong["answer_p"][0] < 0.1 < clean["answer_p"][0]
    for column in (strong["clean_p"], faint["control_p_min"], faint["control_p_max"]):
        assert column.tolist() == pytest.approx(clean["answer_p"].tolist(), rel=0.01)


def test_an_answer_at_the_end_of_the_context_costs_no_other_row(model):
    full = "~" * model.hello.context
    rows = [{"prompt": full, "answer": "Paris"}, {"prompt": full, "answer": "~~~~"}, {"prompt": "a", "answer": "~~~~"}]
    errors = model.batch(rows, raw=True, last=True, watch="Rome")["error"]
    assert errors.isna().tolist() == [True, False, True] and "no room" in errors[1]


@pytest.mark.parametrize(
    ("tokens", "answer", "verdict"),
    [
        ([" 4"], "4", None),
        ([" 4", ","], "4", None),
        ([" 4", ",", "000"], "4", False),
        ([" 4", ",", " and"], "4", True),
        ([" 4th"], "4", False),
        ([" -", "4", " "], "4", False),
        ([" twenty", "-one"], "twenty", False),
        (["\n", ' "', "PARIS", '."'], "Paris", True),
        ([" Paris", "."], "Paris", True),
        ([" Cafe", "\u0301", "!"], "Café", True),
        ([" Café"], "Cafe", False),
        ([" C", "++"], "C++", True),
        (["東京", "です"], "東京", True),
        (["東京"], "東", False),
        (["Tokyo", "です"], "Tokyo", True),
        (["\n"], "\n", True),
    ],
)
def test_where_an_answer_ends(tokens, answer, verdict):
    assert says_answer(["".join(tokens[: end + 1]) for end in range(len(tokens))], answer) is verdict


def test_the_controls_measure_an_answer_by_its_own_tokens_and_run_once(model, monkeypatch):
    """The last token of "Romeis" is `is`, which is spelled like the word `␣is` and must not stand for it."""
    runs, real = [], Effects._runs
    monkeypatch.setattr(Effects, "_runs", lambda *arguments: runs.append(arguments[2]) or real(*arguments))
    rows = [{"prompt": "Rivers run", "answer": "Romeis", "steer": "Rome", "strength": 1e-6}]
    row = model.batch(rows, raw=True, watch="Rome", controls=2).iloc[0]
    assert [row["control_p_min"], row["control_p_max"]] == pytest.approx([row["clean_p"]] * 2, rel=1e-3)
    assert len(runs) == 1 and len(runs[0]) > len(model.read("Rivers run").frames)
