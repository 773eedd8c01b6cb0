"""A real scheduler with two worker processes on loopback."""

import os
import pickle
import signal

import numpy as np
import pytest

from cora.basestation.station import Station
from cora.crypto import PrivateKey
from cora.nodes.fields import Field
from cora.replay.options import Options
from cora.replay.run import replay
from cora.sources import Source
from support import cora, rows

distributed = pytest.importorskip("distributed", reason="needs the extra `dask`")


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_a_cluster_gives_the_rows_of_local_processes_and_never_the_key(client, monkeypatch):
    def refuse(*_):
        raise pickle.PicklingError("the private key was about to leave")

    monkeypatch.setattr(PrivateKey, "__reduce_ex__", refuse)
    command = "simulate", "--nodes", 40, "--rounds", 8, "--fanout", 5, "--seed", 3, "--attacked", 4
    with distributed.get_task_stream(client) as tasks:
        assert cora(*command, "--scheduler", client.scheduler.address).stdout == cora(*command).stdout
    assert len(tasks.data) == 8 * 8


def test_a_worker_killed_in_mid_round_changes_nothing(client, monkeypatch):
    releases, conclude = [], Station.conclude
    monkeypatch.setattr(Station, "conclude", lambda self, release: releases.append(release) or conclude(self, release))

    class Mortal(distributed.WorkerPlugin):
        """Dies as its second leaf starts, and so takes a running task with it."""

        started = 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing"
            if self.started == 2:
                os.kill(os.getpid(), signal.SIGKILL)

    # Registered with the scheduler, the plugin would reach every worker, and the restarted one too.
    victim = min(client.nthreads())
    client.run(lambda dask_worker: dask_worker.plugins.update(mortal=Mortal()), workers=[victim])
    source = Source.of_field(Field(6000, mean=20), rounds=1)
    run = replay(source, Options(protocol="cora", fanout=500, scheduler=client.scheduler.address))
    assert victim not in client.nthreads()
    assert len(releases) == 1
    assert run.results[0].count == 6000
    assert run.results[0].mean == pytest.approx(np.mean(source.readings(0)), abs=1e-9)


def test_proofs_and_the_audit_run_on_workers(client):
    command = "simulate", "--nodes", 12, "--rounds", 2, "--fanout", 4, "--proofs", "--grain", 0.1, "--attack", "forge"
    assert rows(*command, "--scheduler", client.scheduler.address)["count"].tolist() == [12, 10]
