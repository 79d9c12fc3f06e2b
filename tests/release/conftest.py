from tests.page.conftest import browser, new_page  # noqa: F401 - fixtures
