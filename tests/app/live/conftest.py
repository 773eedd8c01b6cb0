import pytest
from simulation import World


@pytest.fixture
def make_world(tmp_path, monkeypatch):
    """Its parties are all running, unless `started` is false."""
    worlds = []

    def make(started=True, **options):
        worlds.append(world := World(tmp_path / "trial", monkeypatch, **options))
        world.start(*world.everyone if started else ())
        return world

    yield make
    for world in worlds:
        world.kill(*list(world.services))
