import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.browsing import Visitor
from tests.programs import require_program
from tests.serving import idle_server

# Whatever Chromium itself would ask of other machines ends here.
ONLY_THIS_MACHINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running, which other tests would meet."""
    chromium = require_program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[ONLY_THIS_MACHINE])


@pytest.fixture
def visitor(browser):
    """Every test also checks that its pages logged no error and asked no other server."""
    with browser.new_context(viewport={"width": 1280, "height": 1000}) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield (visitor := Visitor(context.new_page()))
    assert visitor.unexpected_errors() == []
    assert len(visitor.origins) == 1


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with idle_server(tmp_path_factory.mktemp("home")) as server:
        yield server
