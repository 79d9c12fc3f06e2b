from tests.api.conftest import command, lensed, model  # noqa: F401
