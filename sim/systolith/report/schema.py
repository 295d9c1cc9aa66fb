"""The contents of report.json. Every other form of the report is made from them."""

from typing import Any, Literal, NotRequired, TypedDict

SCHEMA = 1

CAUSES = ("computing", "weights", "inputs", "output", "commands")
"""What a cycle was spent on: computing, or waiting for one of the other four."""
TRAFFIC = ("weights", "inputs", "outputs", "commands")


class Work(TypedDict):
    macs: int
    executed_macs: int
    cycles: int
    utilization: float
    causes: dict[str, int]
    vector_cycles: int
    bytes: dict[str, int]
    events: dict[str, int]
    energy_microjoules: float
    milliseconds: NotRequired[float]
    inferences_per_second: NotRequired[float]


class Layer(Work):
    name: str
    op: str
    placement: Literal["accelerator", "host"]
    weight_bits: int | None
    fused: list[str]
    output: str
    input_shape: list[int]
    output_shape: list[int]
    kernel: list[int] | None
    tiling: str | None
    limit: str | None
    snr_db: float | None


class Mismatch(TypedDict):
    layer: str
    tensor: str
    coordinate: list[int]
    rtl: float | str
    golden: float | str
    wrong_elements: int
    elements: int
    cycle: int | None
    unit: str | None
    command: str | None
    blame: Literal["hardware", "compiler"]
    message: str
    waves: NotRequired[str]


class Checked(TypedDict):
    layers: int
    values: int


class Host(TypedDict):
    steps: int
    macs: int
    bytes: int


class Footprint(TypedDict):
    memory_bytes: int | None
    storage_bytes: int


class Energy(TypedDict):
    table: str | None
    memory: str
    picojoules: dict[str, float]


class Accuracy(TypedDict):
    top1: NotRequired[float]
    reference_top1: NotRequired[float]
    perplexity: NotRequired[float]
    reference_perplexity: NotRequired[float]
    divergence: NotRequired[float]
    agreement: NotRequired[float]
    samples: int
    confirmed: int


class Difference(TypedDict):
    snr_db: float
    rmse: float | None
    max_error: float | None
    equal: float


class OutputErrors(TypedDict):
    key: str
    against_reference: Difference
    against_targets: Difference | None
    reference_against_targets: Difference | None


class Spent(TypedDict):
    cycles: int
    starts: int
    energy_microjoules: float
    milliseconds: NotRequired[float]


class Generation(TypedDict):
    prompt: str
    prompt_tokens: int
    tokens: int
    text: str | None
    ended: bool
    cache_bytes: int
    prefill: Spent
    decode: list[Spent]
    prompt_tokens_per_second: NotRequired[float]
    tokens_per_second: NotRequired[float]


class Report(TypedDict):
    schema: int
    graph: str
    backend: str
    match: bool | None
    mismatch: Mismatch | None
    checked: Checked
    assumptions: list[str]
    warnings: list[str]
    hardware: dict[str, int]
    memory: dict[str, int]
    stalls: int | None
    clock_mhz: float | None
    cycles_from: Literal["rtl", "estimate"] | None
    segments: int
    total: Work
    host: Host
    footprint: Footprint
    energy: Energy | None
    layers: list[Layer]
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    simulation: dict[str, float]
    accuracy: NotRequired[Accuracy]
    generation: NotRequired[Generation]
    errors: NotRequired[list[OutputErrors]]
    tensors: NotRequired[list[dict[str, Any]]]
    files: NotRequired[list[str]]
    checksums: NotRequired[dict[str, str]]
