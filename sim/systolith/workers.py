"""Runs independent tasks on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from systolith.errors import HardwareError, InputError, ToolError

Task = TypeVar("Task")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_UNWIND_SECONDS = 10


class Workers(NamedTuple):
    """The arguments of `run_tasks`."""

    jobs: int | None = None
    scheduler: str | None = None

    def are_used_for(self, tasks: int) -> bool:
        """Whether that many tasks run anywhere but in this process."""
        return self.scheduler is not None or min(self.jobs or cores(), tasks) > 1


ONE_PROCESS = Workers(1)


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Generator[tuple[Task, Result], None, None]:
    """Yields each task with `function(task)`, in the order in which they finish.

    The function, the tasks and the results must pickle. An exception from a task is raised here.
    Closing the generator stops the tasks that are left. `workers` is the number of local
    processes, one for each core by default. With the address of a Dask `scheduler`, its workers
    run the tasks, and the task of a worker that dies runs again on another.
    """
    if workers is not None and workers < 1:
        raise InputError(f"the number of workers must be at least 1, not {workers}")
    if scheduler is not None:
        return _on_cluster(function, tasks, scheduler)
    count = min(workers or cores(), len(tasks))
    if count <= 1:
        return ((task, function(task)) for task in tasks)
    return _on_cores(function, tasks, count)


def run_in_order(
    function: Callable[[Task], Result], tasks: Sequence[Task], workers: Workers
) -> Generator[Result, None, None]:
    """As `run_tasks`, but each result, and each error that a user is to read, waits its turn."""
    attempt, numbered = partial(_attempt, function), list(enumerate(tasks))
    finished = run_tasks(attempt, numbered, workers=workers.jobs, scheduler=workers.scheduler)
    early: dict[int, Result | Exception] = {}
    with closing(finished):
        for turn in range(len(tasks)):
            while turn not in early:
                (number, _), early[number] = next(finished)
            if isinstance(result := early.pop(turn), Exception):
                raise result
            yield result


def _attempt(function: Callable[[Task], Result], numbered: tuple[int, Task]) -> Result | Exception:
    try:
        return function(numbered[1])
    except (HardwareError, InputError, ToolError) as error:
        return error


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _on_cores(
    function: Callable[[Task], Result], tasks: Sequence[Task], count: int
) -> Generator[tuple[Task, Result], None, None]:
    context = multiprocessing.get_context("spawn")
    # The workers end when this pipe closes, which it does even if this process is killed outright.
    theirs, ours = context.Pipe(duplex=False)
    with theirs, ours, ProcessPoolExecutor(count, context, _start_worker, (theirs,)) as pool:
        try:
            futures = {pool.submit(_run_in_worker, function, task): task for task in tasks}
            for future in as_completed(futures):
                yield futures.pop(future), future.result()
        except BaseException as error:
            ours.close()
            if isinstance(error, BrokenProcessPool):
                raise ToolError("a worker process was killed, perhaps for lack of memory") from None
            raise


def _start_worker(lifeline: Connection) -> None:
    def watch() -> None:
        lifeline.poll(None)
        signal.pthread_kill(main_thread, signal.SIGTERM)
        time.sleep(_UNWIND_SECONDS)
        os._exit(1)

    def leave(*_: object) -> None:
        """Unwinds the task, so that its simulator and temporary files go too."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit(1)

    main_thread = threading.get_ident()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to report.
    signal.signal(signal.SIGTERM, leave)
    threading.Thread(target=watch, daemon=True).start()


def _run_in_worker(function: Callable[[Task], Result], task: Task) -> Result:
    try:
        return function(task)
    except SystemExit:
        os._exit(1)  # The pool would take it for the task's result, and start the next task.


def _on_cluster(
    function: Callable[[Task], Result], tasks: Sequence[Task], address: str
) -> Generator[tuple[Task, Result], None, None]:
    try:
        import distributed
    except ImportError:
        raise ToolError("--scheduler needs Dask: pip install 'systolith[cluster]'") from None
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address!r} is not the address of a Dask scheduler: {error}") from None
    except OSError as error:
        raise ToolError(f"no Dask scheduler answers at {address}: {error}") from None

    # A worker that cannot unpickle its task dies without a word. So the task travels as bytes, and
    # this function, being local, as code that needs nothing of ours.
    def call(pickled: bytes) -> Any:
        try:
            work, task = pickle.loads(pickled)
        except AttributeError as error:  # It has another version.
            raise ImportError(str(error)) from None
        return work(task)

    with client:
        with _needing_systolith(f"the Dask scheduler at {address}"):
            client.run_on_scheduler(call, pickle.dumps((repr, run_tasks)))
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}", file=sys.stderr, flush=True)
        futures = {
            client.submit(call, pickle.dumps((function, task)), pure=False): task for task in tasks
        }
        try:
            for future in dask.as_completed(futures, loop=client.loop):
                with _needing_systolith(f"a worker of the Dask scheduler at {address}"):
                    result = future.result()
                yield futures.pop(future), result
        except dask.KilledWorker as error:
            raise ToolError(f"a task ended every worker that took it: {error}") from None
        except dask.client.FutureCancelledError as error:
            raise ToolError(f"the Dask scheduler at {address} dropped a task: {error}") from None


@contextmanager
def _needing_systolith(who: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ToolError(
            f"{who} cannot import Systolith ({error}); install this version of it on the scheduler "
            "and on every worker"
        ) from None
