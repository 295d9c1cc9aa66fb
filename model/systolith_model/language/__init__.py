"""Decoder-only language models: their files, their tokenizers, and their graphs.

The modules here import the packages of the `language` extra, so `read_model` asks for those first.
"""

from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

from systolith_model.errors import blame, require
from systolith_model.extras import require_packages
from systolith_model.files.hub import GRAPH_SUFFIXES, is_remote, local_path

if TYPE_CHECKING:
    from systolith_model.language.model import LanguageModel

GGUF_MAGIC = b"GGUF"


def require_language_packages() -> None:
    require_packages("a language model", "gguf", "tokenizers")


def read_model(name: str | PathLike[str]) -> "LanguageModel":
    """From a GGUF file, a Hugging Face folder, or the `hf://` name of either."""
    require(isinstance(name, str | PathLike), "the model must be a path or an hf:// name")
    require(name, "the model's path is empty")
    require_language_packages()
    from systolith_model.language import gguf_file, hugging_face

    path = local_path(name, hugging_face.needed_files)
    with blame(file=str(name)):
        if path.is_dir():
            return hugging_face.read(path, Path(name).resolve().name)
        return gguf_file.read(path)


def names_language_model(name: object) -> bool:
    """Whether `read_model` is the one to read it, or to say what is wrong with it."""
    if not isinstance(name, str | PathLike):
        return False
    if is_remote(name):
        return not fspath(name).endswith(GRAPH_SUFFIXES)
    try:
        if not (path := Path(name)).is_file():
            return (path / "config.json").is_file()
        with path.open("rb") as file:
            return file.read(len(GGUF_MAGIC)) == GGUF_MAGIC
    except OSError:
        return False
