"""What a user does in the console, by the names that it shows."""

import re
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import expect


class Console:
    def __init__(self, context, server_url):
        self.context, self.server_url = context, server_url
        self._errors, self._expected = [], []
        context.on("console", lambda said: said.type == "error" and self._errors.append(said.text))
        context.on("weberror", lambda raised: self._errors.append(f"{raised.error}"))
        self.page = context.new_page()

    def expect_failed_requests(self, *reasons):
        """A browser logs each request that fails, even if the page deals with it."""
        self._expected += reasons

    @contextmanager
    def free_of_errors(self):
        """Fails on any error in the browser's console, which is also where a breach of the CSP goes."""
        self._errors, self._expected = [], []
        yield self
        assert not self.unexpected_errors(), self.unexpected_errors()

    def unexpected_errors(self):
        expected = [f"Failed to load resource: .*{reason}" for reason in self._expected]
        return [error for error in self._errors if not any(re.match(each, error) for each in expected)]

    def url(self, path="", /, **params):
        return f"{self.server_url}/console/#/{path}{'?' * bool(params)}{urlencode(params)}"

    def open(self, path="", /, **params):
        self.page.goto(self.url(path, **params))

    def leave(self):
        self.open("nowhere")
        self.shows("There is no such page")

    def log_in(self, token):
        self.page.goto(f"{self.server_url}/console/#token={token}")
        self.shows("Log out")

    def shows(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def confirm(self, verb):
        self.page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).click()

    def follow_link(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def open_tab(self, name):
        self.page.get_by_role("navigation", name="Sections").get_by_role("link", name=name).click()

    def run(self, sql):
        editor = self.page.get_by_role("textbox", name="SQL")
        editor.fill(sql)
        editor.press("Control+Enter")

    def has_cells(self, *rows):
        """The whole of the grid, in order."""
        expect(self.page.get_by_role("gridcell")).to_have_text([str(cell) for row in rows for cell in row])

    def is_in_state(self, state):
        expect(self.page.get_by_role("status").filter(has_text=state).first).to_have_text(state)

    def export(self, format, *, partial=False):
        with self.page.expect_download(timeout=60_000) as started:
            self.press(f"Export {format}")
        assert ("-partial." in started.value.suggested_filename) == partial
        return Path(started.value.path()).read_bytes().decode()

    def set_hidden(self, hidden):
        """Playwright keeps every tab visible, so this tells the page what a browser would."""
        self.page.evaluate(
            """(hidden) => {
                Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )
