import pytest

from tests.servers import require


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = require("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """A page may raise no error, and ask for nothing but itself."""
    problems, pages = [], []

    def open_file(path, address="", **options):
        url = path.as_uri()
        page = browser.new_page(**options)
        pages.append(page)
        page.on("pageerror", problems.append)
        page.on("console", problems.append)
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        page.goto(url + address)
        return page

    yield open_file
    for page in pages:
        page.close()
    assert problems == []
