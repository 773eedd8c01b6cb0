import pytest
from simulation import World

from cora.live.station.feeds import Wanted
from cora.live.trial import free_port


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


@pytest.fixture
def make_publishing_world(make_world):
    """Its station publishes and serves its page, and has held two rounds in which every node had `reading`."""

    def make(reading, **options):
        world = make_world(started=False, **options)
        world.port = free_port()
        world.read, world.wanted = lambda name: reading, Wanted(publish=True, site=("127.0.0.1", world.port))
        world.start(*world.everyone)
        world.run(2)
        return world

    return make
