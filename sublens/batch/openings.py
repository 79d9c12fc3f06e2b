"""How much of each prompt others share. A word that shows there cannot be owed to what sets the prompt apart."""

from collections.abc import Iterable

from sublens.batch.prompts import Prompt
from sublens.model.prefix import shared_length


def shared_openings(prompts: Iterable[Prompt]) -> dict[str, int]:
    """For each text, the most characters that it starts with in common with one that watches other words."""
    watched: dict[str, set[str]] = {}
    for prompt in prompts:
        if not prompt.error:
            watched.setdefault(prompt.text, set()).update(prompt.watch)
    shared = dict.fromkeys(watched, 0)
    # In sorted order, the nearest such text on either side shares the most.
    for texts in (sorted(watched), sorted(watched, reverse=True)):
        other = previous = ""
        for text in texts:
            if previous and watched[text] != watched[previous]:
                other = previous
            shared[text] = max(shared[text], shared_length(text, other))
            previous = text
    return shared
