"""Finds the page and the demos. A wheel has them inside the package, and a checkout beside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "index.html").exists() else _PACKAGE.parent

PAGE = _HOME / "index.html"
DEMOS = _HOME / "demo"
