"""Holds the six evaluations, which score the lens beside the logit lens on concepts that a prompt never names."""

import sublens
from sublens.experiments.examples import Json, Rows


def evaluation(model: sublens.LensedModel, data: Json, trial: Json) -> Rows:
    """Reads one position of each prompt at every layer, and counts the concepts whose best rank is in the top ten.

    Only concepts of one token count, as in Anthropic's metric. The synonyms of numbers and operations are Sublens's.
    Whether the model can answer a prompt is not checked.
    """
    items, position = trial["items"], trial["position"]
    table = sublens.evaluate(model, prompts=items, position=position, layers="all", phrases=False, quiet=True)
    for _, row in table.drop(columns="set").iterrows():
        yield {"condition": "logit lens" if row.lens == "logit" else "lens", "value": row.pass_at_k, **row}
