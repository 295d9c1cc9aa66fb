"""Files that are often given in place of a graph, each with what to do. None is ever loaded."""

import re

EXPORT_FROM_PYTORCH = "export it with torch.onnx.export(model, (example,), 'model.onnx')"

_WEIGHTS = "it holds weights, not a graph; give the graph, and this file with --weights"
_KERAS = "it is a Keras model; convert it with tf.lite.TFLiteConverter.from_keras_model"
_PYTORCH = f"which is never unpickled; load the model in PyTorch and {EXPORT_FROM_PYTORCH}"
_KINDS = {
    rb"PK.{28}[^/]*/(data\.pkl|data/|code/|extra/|version|\.format|archive_|byteorder)": (
        f"it is a PyTorch file, {_PYTORCH}"
    ),
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46": f"it is a PyTorch file, {_PYTORCH}",
    rb"\x80[\x02-\x05]": f"it is a pickle, as PyTorch writes, {_PYTORCH}",
    rb"GGUF": "it is a language model; give it to `systolith generate`, with --prompt",
    rb"....ET\d\d": f"it is a PyTorch model compiled for ExecuTorch; {EXPORT_FROM_PYTORCH}",
    rb".*^(import|from) torch\b": (
        f"it is the source of a PyTorch module, which is never run; {EXPORT_FROM_PYTORCH}"
    ),
    rb"\x89HDF|PK.{28}(metadata|config)\.json": _KERAS,
    rb"\x12\x01\0{14}|\xb7\x9c\x04\x05\x4f\x8d\xe5\xf7|....\0{4}\{": _WEIGHTS,
    rb"\x93NUMPY|PK.{28}[^\0]*\.npy": "it holds arrays, for --input or --weights, not a graph",
    rb"PK\x03\x04|\x1f\x8b|.{257}ustar": "it is an archive; unpack it, and give the graph in it",
    rb"\s*```": "it starts with Markdown's ```; keep only the text between the fences",
    rb"\s*<(?i:!doctype html|html)": "it is a web page; download the raw file that the page shows",
}


def explain(data: bytes) -> str | None:
    """What the file is, if it is one of these."""
    start, flags = data[:4096], re.DOTALL | re.MULTILINE
    return next((text for pattern, text in _KINDS.items() if re.match(pattern, start, flags)), None)
