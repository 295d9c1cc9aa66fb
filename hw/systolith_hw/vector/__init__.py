"""The VECTOR unit: short programs on integer and float lanes, beside the array."""
