"""Where simulated work runs: this process, local processes, or any executor."""

import importlib.util
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any, NamedTuple

import loky
lazy from distributed import Client

from cora.common.errors import CoraError
from cora.replay.remote import forget_run

_DASK_SECONDS = 15


def cores() -> int:
    return int(loky.cpu_count())


class _Inline(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def local_pool(workers: int) -> Iterator[Executor]:
    """With no workers, work runs in this process. Workers are fresh processes, never forks: they inherit no key."""
    if not workers:
        try:
            yield _Inline()
        finally:
            forget_run()
        return
    pool = loky.ProcessPoolExecutor(workers, env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


class Pool(NamedTuple):
    executor: Executor
    workers: int


@contextmanager
def open_pool(workers: int | None = None, scheduler: str | None = None) -> Iterator[Pool]:
    """Local processes, or the Dask cluster at `scheduler`."""
    if scheduler is None:
        with local_pool(workers or cores()) as executor:
            yield Pool(executor, workers or cores())
        return
    if not importlib.util.find_spec("distributed"):
        raise CoraError("a scheduler needs Dask; install Cora with its extra `dask`")
    try:
        client = Client(scheduler, timeout=_DASK_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CoraError(f"no Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_DASK_SECONDS)
        except TimeoutError:
            raise CoraError(f"the Dask scheduler at {scheduler} has no workers") from None
        # Encryption is not a pure function: Dask must never reuse one task's result for another.
        yield Pool(client.get_executor(pure=False), len(client.nthreads()))
        client.run(forget_run, on_error="ignore")
