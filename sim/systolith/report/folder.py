"""Replaces the results in a folder all at once or not at all, and never a file of the user's."""

import errno
import fcntl
import filecmp
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from systolith.errors import InputError, ToolError
from systolith.options import FilePath
from systolith.report import ownership

Reads = Mapping[str, FilePath]
"""The files that a command reads, each under the words that a message has for it."""

_STAGING = ".systolith-partial-"
_ADVICE = "move it, or choose another --out"


@contextmanager
def replacing(folder: Path, names: Sequence[str], reads: Reads | None = None) -> Iterator[Path]:
    """An empty folder. If the block ends well, its files take the place of the earlier results.

    `names` are checked at once, and any others at the end. The first is the index, which the
    block writes last, with `ownership.write_index`.
    """
    check(folder, names, reads or {})
    with ExitStack() as stack:
        with writing(folder):
            missing = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_if_empty, missing)
            with _locked(folder):
                _remove_abandoned(folder)
                staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder))
                stack.callback(shutil.rmtree, staging, ignore_errors=True)
                stack.enter_context(_locked(staging))
        yield staging
        with writing(folder), _locked(folder):
            _publish(staging, folder, names[0], reads or {})


def check(folder: Path, names: Sequence[str], reads: Reads) -> None:
    """Refuses a folder in which `names`, the index first, cannot be written without a loss."""
    with writing(folder):
        check_writable(folder)
        if folder.exists():
            with _locked(folder):
                _protect(folder, names[0], names, reads)


def check_staged(staging: Path, index: str, reads: Reads) -> None:
    """Refuses now what `replacing` would refuse at its end, of the files so far in `staging`."""
    with writing(folder := staging.parent), _locked(folder):
        _protect(folder, index, _changed(staging), reads)


def check_writable(folder: Path) -> None:
    """Raises the `OSError` that making the folder, and a file in it, would raise."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    tempfile.TemporaryFile(dir=nearest).close()


def spare(folder: Path, names: Iterable[str], reads: Reads) -> None:
    """Refuses to replace or remove any of `names` that the command reads."""
    for name in names:
        if role := role_of(folder / name, reads):
            cause = f"the results would replace {role}; {_ADVICE}"
            raise InputError(cause, file=str(folder / name))


def role_of(path: Path, reads: Reads) -> str | None:
    """What the command reads `path` as, by whatever name or link."""
    for role, source in reads.items():
        with suppress(OSError):
            if path.samefile(source):
                return role
    return None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A place that cannot be written is bad usage. A disk that fills up or fails is not."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, None):
            raise ToolError(f"cannot write {path}: {error.strerror or error}") from None
        in_the_way = error.errno in (errno.EEXIST, errno.ENOTDIR)
        cause = "it is not a folder" if in_the_way else error.strerror
        raise InputError(f"cannot write there: {cause}", file=str(path)) from None


def _protect(folder: Path, index: str, names: Sequence[str], reads: Reads) -> None:
    spare(folder, names, reads)
    for name in sorted(ownership.users_files(folder, index, names)):
        if (folder / name).is_dir():
            raise InputError("a folder is in the way of this result", file=str(folder / name))
        raise InputError(
            "the results would replace this file, which Systolith did not write or which has "
            f"changed since; {_ADVICE}",
            file=str(folder / name),
        )


def _publish(staging: Path, folder: Path, index: str, reads: Reads) -> None:
    names = sorted((file.name for file in staging.iterdir()), key=lambda name: name == index)
    stale = ownership.results(folder, index) - set(names)
    _protect(folder, index, _changed(staging), reads)
    for name in names:
        with (staging / name).open("rb") as file:
            os.fsync(file.fileno())  # Some file systems say only now that they are full.
    with _signals_deferred():
        # The index goes first and comes last, so even after a kill it never describes a mixture.
        for name in (index, *stale):
            (folder / name).unlink(missing_ok=True)
        for name in names:
            (staging / name).replace(folder / name)


def _changed(staging: Path) -> list[str]:
    return [x.name for x in sorted(staging.iterdir()) if not _same(x, staging.parent / x.name)]


def _same(new: Path, old: Path) -> bool:
    return old.is_file() and filecmp.cmp(new, old, shallow=False)


def _remove_abandoned(folder: Path) -> None:
    """A run holds the lock of its staging folder for as long as it lives."""
    for staging in folder.glob(f"{_STAGING}*"):
        with suppress(OSError), _locked(staging, fcntl.LOCK_NB) as held:
            if held:
                shutil.rmtree(staging)


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[bool]:
    """Yields False if the lock is taken and `flags` say not to wait, or there are no locks here."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
            held = True
        except OSError:
            held = False
        yield held
    finally:
        os.close(descriptor)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    caught: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if main else ()
    handlers = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in caught:
            signal.raise_signal(received)
