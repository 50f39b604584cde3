import pytest


@pytest.fixture(autouse=True)
def no_outside_proxy(monkeypatch):
    """These tests talk to loopback alone, whatever proxy the machine has."""
    for name in ("https_proxy", "http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
