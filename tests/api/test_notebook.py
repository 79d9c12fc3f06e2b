"""On real weights, which are downloaded."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]

# What the notebook's text says of its results.
CLAIMS = """
top = grid.query("kind == 'top' and order <= 2")
assert top["word"].tolist()[-4:] == ["tokyo", "japan"] * 2
assert "Tokyo" in turn.reply and "japan" not in (turn.text + turn.reply).lower()

ours, logit = peaks.itertuples()
assert (ours.best_rank, ours.best_pos) == (2, turn.prompt_end) and logit.best_rank > 50
assert ranks.query("token == ' sushi'")["rank"].min() <= 10

tokyo, paris = effect.itertuples()
assert swapped.reply.startswith(" Paris") and paris.control_max < 0.01 and paris.verdict == "specific"
assert tokyo.control_max < tokyo.clean
"""


def test_the_notebook_runs_and_what_it_says_is_so():
    notebook = nbformat.read(ROOT / "notebooks" / "middle-term.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS))
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": ROOT}}).execute()
    assert notebook.cells[-2].outputs[0].data["text/html"].startswith("<iframe")
