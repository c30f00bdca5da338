import pytest

from support.browser import chromium, dashboard, watched_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def site(tmp_path):
    with dashboard(tmp_path) as running:
        yield running


@pytest.fixture
def page(browser, site):
    with watched_page(browser, site.url) as (opened, problems):
        yield opened
    assert problems == []
