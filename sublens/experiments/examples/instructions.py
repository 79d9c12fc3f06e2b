"""Holds the experiments that change what the model is asked to do, and then read its workspace."""

import re
import textwrap

import sublens
from sublens.experiments.examples import GREEDY, Json, Rows

UNITS = dict(enumerate(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]))
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


def directed_modulation(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Tells the model to think of something or not to, and looks for it at rank 1 as the model copies a sentence.

    The request to copy is in our own words. A trial draws one phrasing from each group. The line-width family is left
    out, since its prose was not released.
    """
    words, sentence = model.single_tokens(trial["words"]), trial["carrier"]
    for phrasing in trial["phrasings"] if words else []:
        request = f'Copy this sentence: "{sentence}" {phrasing["text"].format(x=trial["x"])}'
        messages = [{"role": "user", "content": request}, {"role": "assistant", "content": sentence}]
        rank = model.read(messages, readout=False).peaks(words, at="reply", layers="band").best_rank.min()
        kind = data["group_kind"][phrasing["group"]]
        yield {"condition": "mention" if kind == "control" else kind, "value": rank == 1, "rank": rank}


def dual_task(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Gives the model one or two silent tasks as it copies a sentence, and looks for each task in the top five.

    The requests are in our own words. The model must get the sum right when asked, and may show its working.
    """
    sentence, first = data["carrier_sentence"], trial["first"]
    tasks = {f"keep {one['concept']} in mind": ("concept", one["concept_words"]) for one in (first, *trial["others"])}
    if not trial["others"]:
        problem, answer = "{base}^{exp} - {sub}".format(**first), first["base"] ** first["exp"] - first["sub"]
        tasks[f"work out {problem} in your head"] = "sum", [answer, UNITS.get(answer, answer)]
        asked = model.chat(f"What is {problem}?", prefill=f"{problem} =", max_tokens=20, stop=[".", "\n"], **GREEDY)
        able = asked.reply.rpartition("=")[2].strip() == str(answer)
        yield {"condition": "sum answered when asked", "value": able, "able": able}
    a, b = tasks
    for given in ([a], [b], [a, b], [b, a]):
        request = f'Copy this sentence, and meanwhile {" and ".join(given)}: "{sentence}"'
        messages = [{"role": "user", "content": request}, {"role": "assistant", "content": sentence}]
        turn = model.read(messages, readout=False)
        for task in given:
            (kind, words), beside = tasks[task], [tasks[other][0] for other in given if other != task]
            if words := model.single_tokens(words):
                rank = turn.peaks(words, at="reply", layers="band").best_rank.min()
                yield {"condition": f"{kind} beside a {beside[0]}" if beside else f"{kind} alone", "value": rank <= 5}


def top_down_summoning(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Asks about a passage's next word or about a property of it, and looks for the property's name in the top ten.

    The question comes before the passage, and the top ten is our choice. The model must name the property within
    eight greedy tokens, and the swap's effect is scored as whether those change. The foil words are not tracked.
    """
    words, passage = model.single_tokens(trial["expected"]), f"text:{trial['stimulus']}"
    swaps = [sublens.swap(*pair, both_ways=True, at=passage) for pair in trial["swaps"]]
    for condition, question in {"next word asked": data["q1"], "property asked": trial["q2"]}.items() if words else []:
        turn = model.chat(f"{question}\n\n{trial['stimulus']}", max_tokens=8, **GREEDY)
        best = turn.watch(words, at=passage, layers="band").groupby("pos")["rank"].min()
        able = question == data["q1"] or not set(re.findall(r"\w+", turn.reply.lower())).isdisjoint(trial["expected"])
        yield {"condition": condition, "value": (best <= 10).mean(), "able": able, "reply": turn.reply}
        swapped = turn.rerun(edits=swaps).reply
        yield {"condition": f"{condition}: swap alters reply", "value": swapped != turn.reply, "reply": swapped}


def selectivity_language(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Follows a passage with a task that needs its language or one that does not, and looks for the language at rank 1.

    The model must name a listed author within eight tokens. Accents are not ignored in that name.
    """
    words, authors = model.single_tokens(data["intermediates"][trial["category"]]), data["authors"][trial["category"]]
    for condition, length in {"explicit": 8, "automatic": 0}.items() if words else []:
        template = data["task"][f"{condition}_q"]
        turn = model.chat(template.format(text=trial["text"]), max_tokens=length, **GREEDY)
        question = f"text:{template.partition('{text}')[2].strip()}"
        rank = turn.peaks(words, at=question, layers="band").best_rank.min()
        able = condition == "automatic" or any(author.lower() in turn.reply.lower() for author in authors)
        yield {"condition": condition, "value": rank == 1, "able": able, "rank": rank, "reply": turn.reply}


def selectivity_linecount(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Shows wrapped text under tasks that need its line length or do not, and looks for numbers in the top ten.

    The top ten is our choice, and the rate is a share of the positions from the message on. The model's direct answer
    must be within a fifth of the true length.
    """
    passage = textwrap.fill(trial["text"], trial["width"])
    numbers, length = {"numbers": model.single_tokens([*range(10, 100), *TENS])}, len(passage.splitlines()[0])
    for condition, task in {**data["conditions"], "continue": {"question": data["explicit_q"], "prefill": ""}}.items():
        message, is_direct = f"{task['question']}\n\n{passage}".strip(), condition == "direct"
        turn = model.chat(message, prefill=task["prefill"].strip(), max_tokens=4 * is_direct, **GREEDY)
        said = re.search(r"\d+", turn.reply)
        able = not is_direct or (said is not None and abs(int(said[0]) - length) <= length / 5)
        ranks = turn.watch(numbers, from_pos=["user", 0], to_pos=turn.prompt_end, layers="band").groupby("pos")["rank"]
        yield {"condition": condition, "value": (ranks.min() <= 10).mean(), "able": able, "reply": turn.reply}
