"""Pages in a real browser: Chromium, if it is on the PATH."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

DESKTOP, PHONE = 1280, 375


@contextmanager
def opened(file, width):
    """The page, which must fetch nothing, log no error and need no sideways scrolling."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        fetched, errors = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(file.as_uri())
        assert [url for url in fetched if not url.startswith("data:")] == [file.as_uri()]
        assert not errors and page.evaluate("document.documentElement.scrollWidth") <= width
        assert not cut_off(page)
        yield page


def cut_off(page):
    """The tables that don't fit their place, and so hide a column."""
    return page.evaluate(
        "[...document.querySelectorAll('.wide')].filter(e => e.scrollWidth > e.clientWidth + 1)"
        ".map(e => e.innerText.slice(0, 80))"
    )
