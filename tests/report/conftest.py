import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )


@pytest.fixture
def page(browser):
    """The test fails if a script does, if one that a user's text holds is run, or if the network is asked."""
    page, trouble = browser.new_page(viewport={"width": 840, "height": 500}, has_touch=True), []
    own = ("file:", "data:", "http://127.0.0.1:")
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
    yield page
    page.close()
    assert not trouble
