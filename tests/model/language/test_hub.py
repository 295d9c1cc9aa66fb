"""`hf://` names, with a folder in place of the hub."""

from pathlib import Path

import huggingface_hub
import pytest

from systolith_model.errors import InputError
from systolith_model.files.hub import local_path, only
from systolith_model.language.hugging_face import needed_files

FILES = ["config.json", "model.safetensors", "training_args.bin", "onnx/a.onnx", "onnx/a.onnx_data"]
FILES += ["gguf/q4.gguf", "gguf/q8.gguf"]


@pytest.fixture
def downloads(monkeypatch):
    asked = []

    def download(repository, name, revision):
        asked.append(name)
        return f"/cache/{repository}/{revision}/{name}"

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, revision: FILES)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


def test_a_model_is_only_the_files_that_are_read(downloads):
    assert local_path("hf://me/model@v2/", needed_files) == Path("/cache/me/model/v2")
    assert downloads == ["config.json", "model.safetensors"]


def test_a_graph_comes_with_its_weights(downloads):
    assert local_path(Path("hf://me/model"), lambda files: only(files, ".onnx")).name == "a.onnx"
    assert downloads == ["onnx/a.onnx", "onnx/a.onnx_data"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hf://model", "OWNER/NAME"),
        ("hf://me/model/gguf", r"add one of its files to the name: q4\.gguf, q8\.gguf"),
        ("hf://me/model/q5.gguf", r"no file 'q5\.gguf'"),
    ],
)
def test_a_name_that_does_not_say_which_file_is_refused(name, words, downloads):
    with pytest.raises(InputError, match=words):
        local_path(name, needed_files)
    assert not downloads
