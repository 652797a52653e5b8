"""Open tabs and keyboard focus survive ordinary use of the console in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.web.consoles import open_chromium, serve_console


@pytest.fixture
def page():
    with open_chromium() as first_page:
        context = first_page.context.browser.new_context()  # Unlike the first page's, this context allows more tabs.
        context.set_default_timeout(60_000)
        yield context.new_page()


def test_open_tab_still_works_after_the_printed_link_is_opened_again(site, page):
    with serve_console(site) as console:
        page.goto(f"{console.url}/incidents/1?token={console.token}")
        page.context.new_page().goto(f"{console.url}/?token={console.token}")
        page.get_by_role("button", name="Learn as normal").click()
        expect(page.get_by_role("status")).to_contain_text("learned as normal", timeout=60_000)


def test_filter_changed_by_keyboard_is_submitted_only_by_enter(site, page):
    with serve_console(site) as console:
        page.goto(f"{console.url}/?token={console.token}")
        page.evaluate("addEventListener('submit', () => { sessionStorage.submitted = true })")
        kind_filter = page.get_by_label("Kind")
        kind_filter.focus()
        for key in ("ArrowDown", "ArrowDown", "ArrowUp", "n"):
            page.keyboard.press(key)
        assert page.evaluate("sessionStorage.submitted") is None
        expect(kind_filter).to_be_focused()
        expect(page.get_by_role("button", name="Filter")).to_be_visible()

        page.keyboard.press("Enter")
        page.wait_for_url(re.compile("kind=new-operation"))
        page.get_by_label("Order").select_option("newest")
        page.wait_for_url(re.compile("kind=new-operation&order=newest"))
