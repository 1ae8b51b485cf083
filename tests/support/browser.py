"""Headless Chromium for tests of the pages."""

import shutil
from contextlib import asynccontextmanager

import pytest

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@asynccontextmanager
async def chromium():
    """Skips the test, with the reason, where there is none."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if path is None:
        pytest.skip("no chromium on PATH; on Debian: apt-get install chromium")
    api = pytest.importorskip("playwright.async_api")
    async with api.async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            await browser.close()


@asynccontextmanager
async def visiting(browser, url, site=None, **options):
    """Yields the page. Fails on any script error, and on any request beyond the page's own site."""
    context = await browser.new_context(**options)
    page = await context.new_page()
    complaints = []
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
    page.on("request", lambda sent: sent.url.startswith(site or url) or complaints.append(sent.url))
    try:
        await page.goto(url)
        yield page
    finally:
        await context.close()
    assert complaints == []
