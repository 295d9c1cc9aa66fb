"""The key-value cache of the reference and of the golden model."""

from collections.abc import Mapping

import numpy as np

from systolith_model.graph import Array
from systolith_model.language.decoder import Decoder, past


class Cache:
    """Has each cached tensor for every position so far, with the positions first."""

    def __init__(self) -> None:
        self._rows: dict[str, Array] = {}

    def windows(self, decoder: Decoder, position: int) -> dict[str, Array]:
        """The decoder's inputs. What lies before the text is 0."""
        windows = {}
        for name, axis in decoder.cached.items() if decoder.batch.window else ():
            tensor = decoder.graph.tensors[past(name)]
            windows[past(name)] = window = np.zeros(tensor.shape, tensor.dtype)
            if position:
                np.moveaxis(window, axis, 0)[-position:] = self._rows[name][:position]
        return windows

    def store(self, decoder: Decoder, position: int, values: Mapping[str, Array]) -> None:
        for name, axis in decoder.cached.items():
            earlier = [self._rows[name][:position]] if position else []
            self._rows[name] = np.concatenate([*earlier, np.moveaxis(values[name], axis, 0)])
