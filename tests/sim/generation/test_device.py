"""A language model on the RTL, with its cache in the device's memory."""

import json
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

import systolith
from benchmarks import language as benchmark
from examples.generators.language_model import Type, language_model
from systolith import cosim, driver
from systolith.generation import backends, generate, phases
from systolith.generation.image import Image
from systolith.options import Options
from systolith.runs import rtl
from systolith.runs.hardware import choose_hardware
from systolith_model.language import layers, read_model
from systolith_model.language.stored import Stored


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("language") / "tiny.gguf"
    path.write_bytes(language_model("qwen3", Type.Q4_1, layers=1, width=32, heads=(2, 1, 16)))
    return path


def test_a_token_is_one_start_that_writes_neither_weights_nor_cache(cli, model, monkeypatch):
    compiled, written, runs = [], [], []

    def spy(owner, name, note):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x, **y: (note(*x), original(*x, **y))[1])

    spy(driver, "compile_graph", lambda *_: compiled.append(1))
    spy(cosim.Simulation, "write_memory", lambda _, at, data: written.append((at, len(data))))
    spy(backends.Simulated, "run", lambda *_: runs.append(len(written)))
    monkeypatch.setattr(phases, "MOST_ROWS", 3)
    options = "--prompt QRSTU --tokens 3 --stalls 1 --clock 50 --trace --out out"
    report = cli("generate", model, options).report()
    generation, total = report["generation"], report["total"]

    assert (report["match"], report["segments"], report["host"]["steps"]) == (True, 4, 0)
    assert len(compiled) == 2
    cache_bytes = written[0][1]
    assert all(address >= cache_bytes for address, _ in written[1:])
    assert (
        sum(size for _, size in written[runs[-1] :]) < 2000 < sum(x for _, x in written[: runs[0]])
    )

    starts = [generation["prefill"], *generation["decode"]]
    assert [part["starts"] for part in starts] == [2, 1, 1]
    for key in ("cycles", "energy_microjoules"):
        for parts in (starts, report["layers"]):
            assert sum(part[key] for part in parts) == pytest.approx(total[key], 1e-9)
    assert generation["tokens_per_second"] == pytest.approx(
        100e6 / sum(x["cycles"] for x in starts[1:])
    )
    slices = json.loads(Path("out/trace.json").read_text())["traceEvents"]
    assert max(x["ts"] + x["dur"] for x in slices if "ts" in x) == pytest.approx(
        total["cycles"] / 50
    )
    assert generation["text"] == systolith.generate(model, "QRSTU", 3, backend="golden").text


def test_a_cache_that_loses_a_bit_is_a_mismatch(cli, model, monkeypatch):
    run = backends.Simulated.run

    def damaged(self, phase, position, *rest):
        if phase.name == "decode":
            (segment,) = self._image.programs[phase].at(position).program.segments
            keys = next(x for x in segment.inputs if x.name == "blk.0.keys.past")
            (byte,) = self._bench.device.read_memory(keys.address + keys.size - 1, 1)
            self._bench.device.write_memory(keys.address + keys.size - 1, bytes([byte ^ 1]))
        return run(self, phase, position, *rest)

    monkeypatch.setattr(backends.Simulated, "run", damaged)
    done = cli("generate", model, "--prompt Q --tokens 3 --out out")
    report = json.loads(Path("out/report.json").read_text())
    assert (done.status, report["match"], report["generation"]["tokens"]) == (1, False, 1)
    assert "in the decode run at position 1" in report["mismatch"]["message"]


def test_an_estimate_has_cycles_and_no_text(cli, model):
    report = cli("generate", model, "--prompt Q --tokens 5 --backend estimate --out out").report()
    assert report["generation"]["text"] is None and not Path("out/outputs.npz").exists()
    assert [token["cycles"] > 0 for token in report["generation"]["decode"]] == [True] * 4


def test_eval_confirms_a_piece(cli, model):
    Path("text.txt").write_text("QRSTUVW")
    report = cli("eval", model, "--data text.txt --context 4 --confirm 1 --out out").report()
    golden = systolith.evaluate(model, "text.txt", context=4).report
    assert (report["match"], report["segments"], golden["match"]) == (True, 1, None)
    assert report["accuracy"] == golden["accuracy"] | {"confirmed": 1}


def test_a_piece_that_is_wrong_is_named_and_is_not_scored(cli, model, monkeypatch):
    run, pieces = rtl.Bench.run, count()

    def damaged(self, program, golden, inputs, show):
        if next(pieces) == 1:
            inputs = {**inputs, "embeddings": -inputs["embeddings"]}
        return run(self, program, golden, inputs, show)

    monkeypatch.setattr(rtl.Bench, "run", damaged)
    Path("text.txt").write_text("QRSTUVW")
    done = cli("eval", model, "--data text.txt --context 3 --confirm 3 --config small --out out")
    report = json.loads(Path("out/report.json").read_text())
    assert done.status == 1 and "in piece 1 of the text" in report["mismatch"]["message"]
    assert report["accuracy"] == systolith.evaluate(model, "text.txt", context=3).report["accuracy"]


def test_a_longer_context_costs_more_and_changes_no_logit(cli, model):
    short, long = (systolith.generate(model, "QR", 2, context=n) for n in (None, 500))
    assert long.match and (long.outputs[2] == short.outputs[2]).all()
    before, after = (x.report["generation"]["decode"][0]["cycles"] for x in (short, long))
    real = systolith.generate(model, "QR", 499, backend="estimate").report["generation"]
    assert 1.2 * before < after == pytest.approx(real["decode"][-1]["cycles"], 0.05)
    cli("generate", model, "--prompt QR --tokens 4 --context 4").refused("from the 5 tokens")
    cli("generate", model, "--prompt QR --context 513").refused("the model's 512")


def test_the_programs_share_their_matrices(tmp_path):
    (path := tmp_path / "wide.gguf").write_bytes(language_model(layers=1, width=512))
    options, source = Options(), read_model(path)
    image = Image(phases.prepare(source, phases.plan(9, 2), options, choose_hardware(options)))
    matrices = sum(layers.matrix_bytes(source, layers.choose_widths(source, None)).values())
    assert matrices < sum(len(data) for _, data in image.blobs()) < 1.2 * matrices


@pytest.mark.slow
def test_a_few_blocks_stand_for_all_in_the_estimate_of_a_large_model(tmp_path, monkeypatch):
    (path := tmp_path / "deep.gguf").write_bytes(language_model(layers=7, width=256))
    whole = systolith.generate(path, "QRST", 3, backend="estimate").report
    monkeypatch.setattr(generate, "_MOST_ESTIMATED_WEIGHTS", 0)
    sampled = systolith.generate(path, "QRST", 3, backend="estimate").report

    assert {x["name"].split(".")[1] for x in sampled["layers"] if "blk" in x["name"]} == {*"016"}
    assert "blk.1 for 5" in sampled["assumptions"][-1] and not whole["assumptions"]
    assert sampled["total"]["macs"] == whole["total"]["macs"]
    assert sampled["generation"]["cache_bytes"] == whole["generation"]["cache_bytes"]
    assert sampled["footprint"] == pytest.approx(whole["footprint"], 0.03)
    for key in ("cycles", "energy_microjoules", "utilization"):
        assert sampled["total"][key] == pytest.approx(whole["total"][key], 0.01)
    assert sampled["generation"]["decode"][0] == pytest.approx(
        whole["generation"]["decode"][0], 0.01
    )


def test_each_mix_of_types_has_a_block_that_stands_for_it(tmp_path):
    (path := tmp_path / "deep.gguf").write_bytes(language_model(layers=7, width=32))
    source = read_model(path)
    names = [f"blk.{n}.ffn_down.weight" for n in (2, 5)]
    floats = {x: Stored(x, Type.F32, source.tensors[x].real()) for x in names}
    sampled = replace(source, tensors={**source.tensors, **floats}).sampled()
    assert sampled.samples == {0: 1, 1: 3, 2: 2, 6: 1}


@pytest.mark.slow
def test_the_benchmark_runs_to_its_end(tmp_path, capsys):
    fields = {"llama.context_length": 2048}
    (path := tmp_path / "tiny.gguf").write_bytes(language_model(layers=1, fields=fields))
    benchmark.main([str(path), "--tokens=3"])
    rows = dict(
        line.split(" | ")[:2] for line in capsys.readouterr().out.splitlines() if " | " in line
    )
    assert rows["| Tokens, with every bit matched"] == "3 |" and "| Growth" in rows
