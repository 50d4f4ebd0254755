import pytest
from report_support import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
