"""The programs of language models of many shapes, on the command interpreter."""

import pytest

import systolith
from examples.generators.language_model import Type, language_model
from systolith.check import Golden
from systolith.check.audit import audit
from systolith.generation.image import Image
from systolith.generation.phases import plan, prepare
from systolith.options import Options
from systolith.runs.hardware import choose_hardware
from systolith_model.language import read_model
from systolith_model.language.cache import Cache

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("architecture", "kind", "width", "heads", "prompt", "hardware"),
    [
        ("llama", Type.Q4_0, 32, (1, 1, 32), 1, {}),
        ("qwen2", Type.Q4_1, 96, (6, 2, 16), 35, {"config": "small"}),
        ("qwen3", Type.Q8_0, 64, (16, 1, 6), 2, {"config": "oblong"}),
        ("llama", Type.Q5_0, 32, (2, 2, 80), 9, {"config": "tall"}),
        ("qwen2", Type.F16, 32, (3, 3, 2), 17, {"array": "16x32", "memory": "dram"}),
        ("qwen3", Type.BF16, 64, (2, 1, 128), 4, {"array": "32x32", "weight_bits": 4}),
    ],
)
def test_each_command_is_right_at_each_position(
    tmp_path, architecture, kind, width, heads, prompt, hardware
):
    data = language_model(architecture, kind, width=width, heads=heads)
    (tmp_path / "model.gguf").write_bytes(data)
    options, cache = Options(**hardware), Cache()
    model = read_model(tmp_path / "model.gguf")
    phases = prepare(model, plan(prompt, 3), options, choose_hardware(options))
    image = Image(phases)
    for phase, position in ((x, at) for x in phases for at in x.positions):
        decoder, program = phase.decoder, image.programs[phase].at(position).program
        inputs = decoder.inputs(range(position, position + decoder.batch.rows), position)
        inputs |= cache.windows(decoder, position)
        golden = Golden(decoder.graph, decoder.graph, program, inputs)
        cache.store(decoder, position, golden.tensors)
        assert audit(program, *program.segments, golden) == ""


def test_smollm2_keeps_to_its_cycles():
    model, prompt = "hf://HuggingFaceTB/SmolLM2-135M-Instruct", " the" * 32
    generation = systolith.generate(model, prompt, 97, backend="estimate").report["generation"]
    assert generation["prompt_tokens"] == 32
    assert generation["prefill"]["cycles"] <= 22_000_000
    assert generation["decode"][-1]["cycles"] <= 6_250_000
