"""Someone at a browser, and what the console and the network saw meanwhile."""

import json
import re
from urllib.parse import urlsplit

from bnode.spec.text import parse_text
from tests.serving import until

MARKUP = '<b>x<img src=x onerror="alert(1)">&amp;%{x}'


class Visitor:
    def __init__(self, page):
        self.page, self.origins, self._errors, self._excuses = page, set(), [], []
        page.on("console", self._logged)
        page.on("pageerror", lambda error: self._errors.append(error.stack))
        page.on("request", self._asked)

    def excuse(self, failure):
        """The browser itself logs each request that fails, also where that is the point."""
        self._excuses.append(f"Failed to load resource: .*{failure}")

    def unexpected_errors(self):
        return [each for each in self._errors if not any(re.match(e, each) for e in self._excuses)]

    def enter(self, server, address="", token=None):
        self.page.request.post(
            f"{server.url}/dashboard/session",
            headers={
                "Authorization": f"Bearer {token}"
                if token
                else server.http.headers["Authorization"]
            },
        )
        self.page.goto(f"{server.url}/#/{address}")
        return self.page

    def press(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).click()

    def choose(self, name, label):
        self.page.get_by_role("combobox", name=name, exact=True).select_option(label=label)

    def type_spec(self, text):
        self.page.locator(".ace_content").click()
        self.page.keyboard.press("Control+A")
        self.page.keyboard.insert_text(text if isinstance(text, str) else json.dumps(text))

    def spec_text(self):
        return self.page.locator(".editor").evaluate("box => ace.edit(box).getValue()")

    def spec(self, having=""):
        """The editor's document, once its text has those words."""
        until(lambda: (text := self.spec_text()) and having in text)
        return parse_text(self.spec_text(), "The editor")

    def plot(self, title):
        plot = self.page.get_by_role("img", name=f"Chart: {title}", exact=True)
        plot.scroll_into_view_if_needed()
        return plot

    def traces(self, title, until="true"):
        """What Plotly has drawn, once that JavaScript holds of its `traces` and of their `line`."""
        ready = f"""plot => {{
            const traces = plot.data ?? [], line = traces.find((trace) => !trace.hoverinfo);
            return line && ({until}) && traces;
        }}"""
        plot = self.plot(title)
        for _ in range(1200):  # Playwright's own waiting needs eval, which the page forbids.
            if traces := plot.evaluate(ready):
                return traces
            self.page.wait_for_timeout(100)
        raise AssertionError(f"{title} never showed {until}")

    def _logged(self, message):
        if message.type in ("error", "warning"):
            self._errors.append(message.text)

    def _asked(self, request):
        if not request.url.startswith(("data:", "blob:")):
            self.origins.add(urlsplit(request.url).netloc)
