"""Holds the experiments that edit the workspace and then look at what the model says."""

import torch

import sublens
from sublens.experiments.examples import GREEDY, Json, Rows


def probe_swap(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Swaps the unspoken middle step of a two-hop question, and checks for the answer that follows from the new one.

    The swap uses the lens's directions, since the linear probes were not released. A space that ends a prompt is
    dropped. An answer is matched against four greedy tokens, since it may take several.
    """
    clean = model.read(trial["prompt"].rstrip(), max_tokens=4, **GREEDY)
    yield {"condition": "no edit", "value": clean.says(trial["swap_answer"]), "able": clean.says(trial["answer"])}
    noise = torch.randn_like(model.direction(trial["swap_to"], model.band[0]))
    for condition, to in {"swap": trial["swap_to"], "random swap": noise}.items():
        turn = clean.swap(trial["intermediate"], to, both_ways=True, to_pos=-1)
        yield {"condition": condition, "value": turn.says(trial["swap_answer"]), "reply": turn.reply}


def flexible_generalization(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Swaps one argument for another under each of several functions, and checks for the new argument's answer.

    The model must know both answers. An answer is matched against four greedy tokens, since it may take several.
    """
    old, new, answers = trial["old"], trial["new"], trial["answers"]
    clean, other = (model.read(trial["template"].format(arg=arg), max_tokens=4, **GREEDY) for arg in (old, new))
    able = clean.says(answers[old]) and other.says(answers[new])
    yield {"condition": "no edit", "value": clean.says(answers[new]), "able": able}
    for condition, to in {"swap": new, "random swap": torch.randn_like(model.direction(new, model.band[0]))}.items():
        turn = clean.swap(old, to, both_ways=True, to_pos=-1)
        yield {"condition": condition, "value": turn.says(answers[new]), "reply": turn.reply}


def verbal_report(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Asks for any member of a category, swaps the model's choice for another, and checks whether it reports that one.

    The request is in our own words, and the reply is started with "Answer:". The model's choice must be a listed
    member. Success is read from four greedy tokens, since a word may take several.
    """
    category, wanted = trial["category"], trial["candidate"]
    clean = model.chat(f"Name any {category}, using a single word.", prefill="Answer:", max_tokens=4, **GREEDY)
    chosen = next((word for word in data["candidates"][category] if clean.says(word)), None)
    yield {"condition": "no edit", "value": chosen == wanted, "able": chosen not in (None, wanted)}
    if chosen and chosen != wanted:
        noise = torch.randn_like(model.direction(wanted, model.band[0]))
        for condition, to in {"swap": wanted, "random swap": noise}.items():
            turn = clean.swap(chosen, to, both_ways=True, to_pos=-1)
            yield {"condition": condition, "value": turn.says(wanted), "reply": turn.reply}


def verbal_introspection(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Adds a word's direction while the model reads a question about its thoughts, and ranks that word in its answer.

    The strengths are ours, since the description gives none. Only the default prefill is used, and only words of one
    token. The mean residual norms come from Sublens's fixed passage. A word that is one token only after a space ranks
    low, since the answer follows a quotation mark.
    """
    *history, question, _ = data["intro_prompt"]
    settings: Json = {"history": history, "prefill": data["prefills"]["default"].strip(), "max_tokens": 0}
    for word in model.single_tokens([trial["surface"]]):
        for strength in (0, 0.01, 0.03, 0.1, 0.3):
            edit = sublens.steer(word, strength=strength, at=f"message:{len(history)}")
            turn = model.chat(question["content"], **settings, edits=edit, readout=False)
            rank = turn.peaks(word, at=-1, layers="output").best_rank[0]
            yield {"condition": "injected" if strength else "strength 0", "value": 1 / rank, "strength": strength}
