"""Downloads what a name such as `hf://owner/repository@revision/file` stands for."""

import re
from collections.abc import Callable, Sequence
from os import PathLike, fspath
from pathlib import Path

from systolith_model.errors import InputError, blame, require
from systolith_model.extras import require_packages

Choose = Callable[[Sequence[str]], Sequence[str]]
"""Takes the files of a repository or a folder, and gives those that are needed."""

GRAPH_SUFFIXES = (".onnx", ".tflite", ".tosa")

_SCHEME = re.compile("hf://?")  # A `Path` keeps one of the slashes.
_NAME = re.compile(r"(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/(?P<path>.*))?")
_MOST_LISTED = 12


def is_remote(name: str | PathLike[str]) -> bool:
    return bool(_SCHEME.match(fspath(name)))


def local_path(name: str | PathLike[str], choose: Choose) -> Path:
    """A local path stays as it is. If `choose` gives one file, that is the result, and otherwise
    the folder that holds them."""
    text = fspath(name)
    if not (scheme := _SCHEME.match(text)):
        return Path(text)
    with blame(file=text):
        require_packages("an hf:// name", "huggingface_hub")
        parts = _NAME.fullmatch(text[scheme.end() :].rstrip("/"))
        if not parts:
            raise InputError("it is not hf://OWNER/NAME, with @REVISION and /FILE if wanted")
        return _download(parts["repository"], parts["revision"], parts["path"] or "", choose)


def only(files: Sequence[str], *suffixes: str) -> list[str]:
    """The one file with any of the suffixes."""
    found = [name for name in files if name.endswith(suffixes)]
    require(found, f"it has no {' or '.join(suffixes)} file; add the path of a file to the name")
    listed = ", ".join(found[:_MOST_LISTED]) + ", ..." * (len(found) > _MOST_LISTED)
    require(len(found) == 1, f"add one of its files to the name: {listed}")
    return found


def _download(repository: str, revision: str | None, path: str, choose: Choose) -> Path:
    import httpx
    import huggingface_hub as hub

    try:
        try:
            files = hub.list_repo_files(repository, revision=revision)
        except (httpx.TransportError, hub.errors.OfflineModeIsEnabled):
            cached = Path(
                hub.snapshot_download(repository, revision=revision, local_files_only=True)
            )
            files = [str(x.relative_to(cached)) for x in cached.rglob("*") if x.is_file()]
        chosen, folder = [path], f"{path}/" * bool(path)
        if path not in files:
            inside = [name.removeprefix(folder) for name in files if name.startswith(folder)]
            require(inside, f"the repository has no file {path!r}")
            chosen = [folder + name for name in choose(inside)]
        # A large ONNX model has its weights beside it.
        beside = [x for x in files if re.fullmatch(rf"{re.escape(chosen[0])}[._]data(_\d+)?", x)]
        first, *_ = [
            Path(hub.hf_hub_download(repository, name, revision=revision))
            for name in (*chosen, *beside)
        ]
    except hub.errors.LocalEntryNotFoundError:
        raise InputError("Hugging Face cannot be reached, and its cache has no copy") from None
    except (httpx.HTTPError, hub.errors.HFValidationError, OSError) as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot download it from Hugging Face: {cause}") from None
    return first if len(chosen) == 1 else first.parent
