import pytest


@pytest.fixture(autouse=True)
def isolate_state_directory(tmp_path_factory, monkeypatch):
    """Keep cleanup journals out of the user's state directory, and apart from other tests'."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
