"""Writes the graphs that ship in the package: `python -m examples.make_examples`."""

from collections.abc import Callable

from examples.generators import (
    described,
    detector,
    integer,
    language_model,
    onnx_network,
    transformer,
)
from systolith.examples import EXAMPLES, LANGUAGE_MODEL

GENERATORS: dict[str, Callable[[], bytes]] = {
    "tosa_conv_int4.json": integer.tosa_convolution,
    "tflite_conv_int4.json": integer.tflite_convolution,
    "tflite_network.tflite": integer.tflite_network,
    "mxnet_quantized.json": described.mxnet_quantized,
    "vega_network.json": described.vega_network,
    "onnx_network.onnx": onnx_network.onnx_network,
    "onnx_transformer.onnx": transformer.onnx_transformer,
    "tvm_detector.json": detector.tvm_detector,
    "language_model.gguf": language_model.language_model,
}


def main() -> None:
    for example in (*EXAMPLES, LANGUAGE_MODEL):
        example.path.write_bytes(GENERATORS[example.file]())
        print(example.path)


if __name__ == "__main__":
    main()
