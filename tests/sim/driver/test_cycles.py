"""Cycle counts are deterministic, so a slower schedule fails here."""

import pytest

import systolith
from benchmarks import networks
from benchmarks.cycles import DESIGNS
from systolith.examples import EXAMPLES

MOST_CYCLES = {
    "tosa_conv_int4": 5_350,
    "tflite_conv_int4": 5_200,
    "tflite_network": 5_300,
    "mxnet_quantized": 12_500,
    "vega_network": 2_650,
    "onnx_network": 4_300,
    "onnx_transformer": 31_000,
    "tvm_detector": 750_000,
}
WIDE_DESIGNS = (("16x32", "sram"), ("16x32", "dram"), ("16x32 lean", "sram"))
WIDE_BOUNDS = {
    "mobilenet_v2_224": (1_530_000, 2_100_000, 1_800_000),
    "mcunet_detection": (104_000, 136_000, 132_000),
    "vww_mobilenetv1": (46_500, 80_000, 54_000),
    "kws_dscnn": (14_700, 17_500, 16_000),
    "resnet8_cifar": (52_300, 54_300, 53_000),
}


def total(result):
    assert result.report["match"]
    layers = result.report["layers"]
    assert result.report["total"]["cycles"] == sum(layer["cycles"] for layer in layers)
    assert all(0 <= layer["utilization"] <= 1 for layer in layers)
    return result.report["total"]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_the_examples(example):
    assert total(systolith.run(example.path))["cycles"] <= MOST_CYCLES[example.name]


def test_a_large_convolution_keeps_the_array_busy():
    result = systolith.run_layer("conv", input_shape=(1, 52, 52, 128), kernel=3)
    assert total(result)["utilization"] >= 0.99


def test_a_fully_connected_layer_runs_at_the_rate_of_the_bus():
    result = systolith.run_layer("fc", input_shape=(1, 640), output_channels=128, weight_bits=8)
    assert 640 * 128 // 16 < total(result)["cycles"] <= 5_800


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("network", "design", "memory", "most"),
    [
        ("resnet8_cifar", "16x16", "sram", 103_000),
        ("kws_dscnn", "16x16", "sram", 28_000),
        ("vww_mobilenetv1", "16x16", "sram", 78_000),
        ("ad_autoencoder", "16x16", "sram", 19_400),
        slow("mobilenet_v2_224", "16x16", "sram", 2_850_000),
        slow("ad_autoencoder", "16x32", "sram", 19_300),
        *(
            slow(network, design, memory, most)
            for network, bounds in WIDE_BOUNDS.items()
            for (design, memory), most in zip(WIDE_DESIGNS, bounds, strict=True)
        ),
    ],
)
def test_a_network_is_one_start_and_within_its_cycles(shared, network, design, memory, most):
    graph = shared / "cases" / "tflite" / network / "graph.tflite"
    result = systolith.run(graph, config=DESIGNS["sram"][design], memory=memory)
    assert total(result)["cycles"] <= most
    assert result.report["segments"] == 1
    host = {layer["op"] for layer in result.report["layers"] if layer["placement"] == "host"}
    assert host <= {"transpose", "quantize", "dequantize"}


VECTOR_BOUNDS = (1_430_000, 450_000, 225_000, 32_000, 120_000, 500_000, 900_000, 1_650_000)
VECTOR_BOUNDS += (300_000, 12_500_000, 6_400_000, 3_900_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "most"), [*zip(networks.CASES, VECTOR_BOUNDS, strict=True)], ids=str
)
def test_a_network_with_vector_operators_is_one_start_too(shared, case, most):
    result = networks.run(shared, case)
    assert total(result)["cycles"] <= most
    assert (result.report["segments"], result.report["host"]["macs"]) == (1, 0)


def test_the_lean_design_has_the_storage_that_the_docs_state():
    assert DESIGNS["sram"]["16x32 lean"].storage_bytes <= 58 * 1024


def test_raw_output_overlaps_with_computing(shared):
    assert total(systolith.run(shared / "graphs" / "tosa_conv2d_int4.json"))["cycles"] <= 2_250
