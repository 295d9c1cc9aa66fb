"""Small graphs of the project's own making. `examples/make_examples.py` writes the files."""

from dataclasses import dataclass
from pathlib import Path

from systolith_model.graph import Shape


@dataclass(frozen=True)
class Example:
    file: str
    description: str
    full_shape: Shape | None = None
    """The input shape of the full-size run, where that is not the file's own."""
    prompt: str | None = None
    """For a language model."""

    @property
    def path(self) -> Path:
        return Path(__file__).with_name(self.file)

    @property
    def name(self) -> str:
        return self.path.stem


EXAMPLES = (
    Example("tosa_conv_int4.json", "an int4 convolution with raw int32 results"),
    Example("tflite_conv_int4.json", "an int4 convolution, requantized for each channel"),
    Example("tflite_network.tflite", "a residual classifier with int4 and int8 weights"),
    Example("mxnet_quantized.json", "int8 convolutions whose ranges are found at run time"),
    Example("vega_network.json", "a float classifier of MindSpore modules"),
    Example("onnx_network.onnx", "a float classifier with an inverted residual block"),
    Example("onnx_transformer.onnx", "a float transformer, quantized at run time"),
    Example("tvm_detector.json", "a detector with a segmentation head", (1, 3, 416, 416)),
)
LANGUAGE_MODEL = Example("language_model.gguf", "a seeded int4 decoder", prompt="the array")
