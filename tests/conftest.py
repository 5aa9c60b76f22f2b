import gc
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from support.requirements import missing

from inferprof.cli.app import main

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    # The browser's files are the longest, and at the end one would leave the other core idle.
    items.sort(key=lambda item: item.path.parent.name != "web")
    # Otherwise each full collection of garbage walks through all of PyTorch.
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    """Real captures and measurements, which are not ours to ship."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        missing("the real captures are not beside this checkout")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERPROF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `inferprof ARGUMENTS...` in this process."""
    monkeypatch.setenv("COLUMNS", "100")

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Run(stop.value.code or 0, *capsys.readouterr())

    return run
