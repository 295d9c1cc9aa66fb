import io
import json
from pathlib import Path

import numpy as np
import pytest

import systolith
from examples.generators.language_model import Type, language_model
from systolith import driver
from systolith.generation import backends, phases
from systolith_model import extras

CASES = ("llama_q4_0", "llama_q4_k_m", "qwen2_q4_1", "qwen3_q8_0")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("language") / "tiny.gguf"
    path.write_bytes(language_model(layers=1))
    return path


def decibels(expected, found):
    return 10 * np.log10(np.square(expected).sum() / np.square(expected - found).sum())


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("backend", "least"),
    [("reference", 33), ("golden", 25), pytest.param("verilator", 25, marks=pytest.mark.slow)],
)
def test_the_logits_are_those_of_llama_cpp(shared, name, backend, least):
    folder = shared / "language" / name
    case, expected = (
        json.loads((folder / "case.json").read_text()),
        np.load(folder / "expected-0.npz"),
    )
    result = systolith.generate(folder / case["graph"], case["prompt"], 1, backend=backend)
    prompt, _, logits = result.outputs
    assert prompt.tolist() == expected["prompt_tokens"].tolist()
    assert decibels(expected["logits"], logits) > least
    assert result.match is not False
    assert any("Q6_K" in x for x in result.report["assumptions"]) == (
        name == "llama_q4_k_m" and backend != "reference"
    )


def test_a_token_has_the_same_bits_from_the_cache_as_in_any_batch(model, monkeypatch):
    """The letters are tokens of their own, so the longer prompt is the shorter and its sequel."""
    letters = iter(systolith.generate(model, "XYZ", 1, backend="golden").outputs[0])
    monkeypatch.setattr("systolith.generation.generate._sample", lambda *_: int(next(letters, 0)))
    stepwise = systolith.generate(model, "QRST", 4, backend="golden").outputs[2][-1]
    for rows in (32, 3):
        monkeypatch.setattr(phases, "MOST_ROWS", rows)
        whole = systolith.generate(model, "QRSTXYZ", 1, backend="golden").outputs[2][0]
        assert whole.tobytes() == stepwise.tobytes()


def test_the_command_writes_the_text_and_the_results(cli, model):
    done = cli("generate", model, "--prompt array --tokens 3 --backend golden --out out")
    generation, outputs = done.report()["generation"], np.load("out/outputs.npz")
    assert done.out.startswith("array")
    assert (generation["prompt_tokens"], generation["tokens"], len(generation["decode"])) == (
        2,
        3,
        2,
    )
    assert outputs["logits"].argmax(axis=1).tolist() == outputs["tokens"].tolist()
    assert outputs["prompt_tokens"].tolist() == [265, 266]


def test_the_text_ends_at_a_stop_token(model, monkeypatch):
    def run(**options):
        chosen, stream = iter([64, 267, 65, 215]), io.StringIO()
        monkeypatch.setattr("systolith.generation.generate._sample", lambda *_: next(chosen))
        result = systolith.generate(model, ">", 4, backend="reference", stream=stream, **options)
        return result.text, stream.getvalue(), result.report["generation"]["ended"]

    assert run() == ("a", ">a\n", True)
    assert run(ignore_eos=True) == ("ab\x1b", ">ab\\x1b\n", False)


def test_sampling_follows_the_seed(model):
    def tokens(seed):
        options = {"backend": "reference", "temperature": 5, "seed": seed, "ignore_eos": True}
        return systolith.generate(model, "a", 5, **options).outputs[1].tolist()

    assert tokens(1) == tokens(1) != tokens(2)


def test_chat_uses_the_template(model):
    chat = systolith.generate(model, "Hi", 1, chat=True, backend="reference")
    plain = systolith.generate(model, "user: Hi<|end|>assistant:", 1, backend="reference")
    assert chat.outputs[0].tolist() == plain.outputs[0].tolist()


def test_ctrl_c_leaves_the_text_and_the_earlier_results(cli, model, monkeypatch):
    command = ("generate", model, "--prompt a --backend reference --out out --tokens")
    first, run = cli(*command, "2"), backends.Computed.run
    before = {file.name: file.read_bytes() for file in Path("out").iterdir()}

    def interrupted(self, phase, position, *rest):
        if position == 2:
            raise KeyboardInterrupt
        return run(self, phase, position, *rest)

    monkeypatch.setattr(backends.Computed, "run", interrupted)
    second = cli(*command, "9")
    assert second.status == 130
    assert len(second.out) > len("a\n") and first.out.startswith(second.out)
    assert {file.name: file.read_bytes() for file in Path("out").iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            "--prompt abc --tokens 510",
            "--tokens 510 exceed the model's context of 512",
        ),
        ("--prompt a --tokens 0", "--tokens must be 1 or more"),
        ("--prompt= --tokens 1", "the prompt has no tokens"),
        ("--prompt a --system b", "--system needs --chat"),
        ("--prompt a --temperature nan", "--temperature"),
        ("--prompt a --temperature 1e308", "--temperature"),
        ("--prompt a --dump", "--dump is not for a language model"),
        ("--prompt a --set a=1", "--set is not for a language model"),
        ("--prompt a --weight-bits auto", "4 or 8"),
        ("--prompt \udcff", "not valid UTF-8"),
    ],
)
def test_a_bad_request_is_refused(cli, model, arguments, words):
    cli("generate", model, arguments).refused(words)
    assert not Path("systolith-out").exists()


def test_a_bad_design_is_refused_before_anything_is_compiled(cli, model, monkeypatch):
    monkeypatch.delattr(driver, "compile_graph")
    Path("text.txt").write_text("QRS")
    cli("generate", model, "--prompt a --verilog no.v").refused("no.v")
    cli("eval", model, "--data text.txt --confirm 1 --verilog no.v").refused("no.v")


def test_an_option_without_effect_is_named(cli, model):
    Path("text.txt").write_text("QRS")
    done = cli("eval", model, "--data text.txt --waves --out out")
    assert done.report()["warnings"] == ["--waves does nothing without --confirm"]
    done = cli("generate", model, "--prompt a --backend estimate --temperature 1 --out out")
    assert done.report()["warnings"] == ["--temperature does nothing with --backend estimate"]


def test_the_cycles_are_said_to_leave_out_the_embeddings_and_the_logits(cli, model):
    done = cli("generate", model, "--prompt a --tokens 1 --backend estimate --out out")
    for text in (done.out, cli("compare out out").out):
        assert "for looking up the embeddings" in text and "no host steps" not in text


def test_a_cache_beyond_the_memory_is_refused(cli):
    fields = {"llama.context_length": 2**20}
    Path("long.gguf").write_bytes(language_model(layers=3, heads=(8, 8, 256), fields=fields))
    cli("generate long.gguf --prompt a --tokens 130000").refused("key-value cache", "memory")
    cli("generate long.gguf --prompt a --tokens 200000").refused("at most 131,071 tokens")


def test_the_wrong_command_or_a_missing_package_says_what_to_do(cli, model, monkeypatch):
    Path("folder").mkdir()
    Path("folder/config.json").write_text("{}")
    for name in (model, "folder"):
        cli("run", name).refused("systolith generate")
    with pytest.raises(systolith.InputError, match="--calibration is not for a language model"):
        systolith.generate(model, "a", calibration=np.zeros(3))
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    missing = cli("generate", model, "--prompt a")
    assert missing.status == 3
    assert "gguf and tokenizers" in missing.err and "`language` extra" in missing.err


def test_perplexity_is_that_of_the_logits_of_each_token(cli):
    Path("model.gguf").write_bytes(language_model("qwen3", Type.Q8_0, layers=1))
    Path("text.txt").write_text("QRSTUV", encoding="utf-16")
    accuracy = cli("eval model.gguf --data text.txt --context 4 --out out").report()["accuracy"]
    surprises = []
    for prompt, target in (("Q", "R"), ("QR", "S"), ("QRS", "T"), ("T", "U"), ("TU", "V")):
        (logits,) = systolith.generate("model.gguf", prompt, 1, backend="reference").outputs[2]
        surprises.append(np.logaddexp.reduce(logits) - logits[ord(target) - ord("!")])
    assert accuracy["samples"] == 5
    assert accuracy["reference_perplexity"] == pytest.approx(np.exp(np.mean(surprises)), 1e-4)
    assert accuracy["perplexity"] == pytest.approx(accuracy["reference_perplexity"], 0.05)
    assert 0 < accuracy["divergence"] < 0.01
    cli("eval model.gguf --data model.gguf").refused("not text")
