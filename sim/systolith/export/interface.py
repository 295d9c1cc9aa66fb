"""systolith_model.h and systolith_model.c."""

import math
from collections.abc import Iterator

from systolith.export.c_text import block, c_type, indented, literal, quoted
from systolith.export.design import guarded
from systolith.export.model import Model, Port, write
from systolith_model.graph import Quantization

_FUNCTIONS = """\
/* Runs the model once, and returns when it is done. `program` is this export's program.bin, loaded.
   Each pointer is to a dense tensor of its TYPE, and no output overlaps another tensor. The
   scratch memory is static, so only one call may be under way. */
systolith_result systolith_model_run(const systolith_program *program,
                                     const void *const inputs[], void *const outputs[]);

/* Gives the model the state that it had when it was loaded. Most models have none. */
systolith_result systolith_model_reset(const systolith_program *program);

/* The accelerator's own count of its cycles in the last run. The host's steps are not in it. */
uint64_t systolith_model_cycles(void);"""

_SELF_TEST = """\
/* Runs a stored input, and gives SYSTOLITH_MISMATCH unless the outputs are the golden model's. It
   resets the model before and after. */
systolith_result systolith_model_self_test(const systolith_program *program);

/* Its parts: the stored inputs, room for the outputs, and the comparison of what is there. */
extern const void *const systolith_model_test_inputs[];
extern void *const systolith_model_test_outputs[];
systolith_result systolith_model_check(void);"""

_CALLBACK = """\
/* A step without a C form. Set each pointer below before the first run. */
typedef systolith_result (*systolith_callback)(void *context, const void *const inputs[],
                                               void *output);"""

_TRY = """\
#define TRY(call) \\
    do { systolith_result result = call; if (result != SYSTOLITH_OK) return result; } while (0)"""


def header(model: Model, *, tested: bool) -> str:
    counts = {"INPUTS": model.inputs, "OUTPUTS": model.outputs, "CALLBACKS": model.callbacks}
    macros = {name: len(items) for name, items in counts.items()} | model.macros
    callbacks = (f"/* {x} */\nextern systolith_callback {n};" for n, x in model.callbacks.items())
    parts = [
        '#include "systolith.h"\n#include "systolith_program.h"',
        _macros("", {"NAME": quoted(model.graph.name), **macros}),
        "/* A stored value stands for SCALE * (value - ZERO_POINT). QUANTIZED is 0 where the\n"
        "   graph gives no scale. An EXACT output has the golden model's bits. */",
        *_ports("INPUT", model.inputs),
        *_ports("OUTPUT", model.outputs),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        _FUNCTIONS,
        *[_SELF_TEST] * tested,
        *[_CALLBACK] * bool(model.callbacks),
        *callbacks,
        "#ifdef __cplusplus\n}\n#endif",
    ]
    return guarded("model", "Runs one model, from its inputs to its outputs.", ["\n\n".join(parts)])


def _macros(prefix: str, values: dict[str, object]) -> str:
    return "\n".join(f"#define SYSTOLITH_MODEL_{prefix}{x} {value}" for x, value in values.items())


def _ports(side: str, ports: list[Port]) -> Iterator[str]:
    for index, (name, tensor, exact) in enumerate(ports):
        meaning, elements = tensor.quantization or Quantization(1, 0), math.prod(tensor.shape)
        values: dict[str, object] = {
            "NAME": quoted(name),
            "TYPE": c_type(tensor.dtype),
            "RANK": len(tensor.shape),
            "SHAPE": f"{{{', '.join(map(str, tensor.shape or (1,)))}}}",
            "ELEMENTS": elements,
            "BYTES": elements * tensor.dtype.itemsize,
            "QUANTIZED": int(tensor.quantization is not None),
            "SCALE": literal(meaning.scale),
            "ZERO_POINT": literal(meaning.zero_point, int),
        }
        values |= {"EXACT": int(exact)} if side == "OUTPUT" else {}
        yield f"/* {tensor.dtype}{list(tensor.shape)} */\n{_macros(f'{side}_{index}_', values)}"


def source(model: Model, checksum: int) -> str:
    """`checksum` is that of the program, whose addresses the C holds."""
    is_other = f"!program->device || program->checksum != {checksum:#x}u"
    opening = f"if ({is_other}) return SYSTOLITH_WRONG_MODEL;\nmemory = program->device->memory;"
    run = block(
        "systolith_result systolith_model_run(const systolith_program *program, "
        "const void *const inputs[], void *const outputs[])",
        opening,
        *(f"if (!{name}) return SYSTOLITH_NO_CALLBACK;" for name in model.callbacks),
        "(void)inputs;\ncycles = 0;",
        *model.statements,
        "return SYSTOLITH_OK;",
    )
    reset = block(
        "systolith_result systolith_model_reset(const systolith_program *program)",
        opening,
        *(write(address, x.name, x.bytes) for address, x in model.tables.states),
        "return SYSTOLITH_OK;",
    )
    code = "\n\n".join([*model.definitions, run, reset])
    return c_file(
        "The steps of the model, in order.",
        _TRY,
        "static const uint8_t *memory; /* The program's, which holds the large constants. */\n"
        "static uint64_t cycles;",
        *(f"systolith_callback {name};" for name in model.callbacks),
        *map(indented, (*model.tables.definitions(code), code)),
        "uint64_t systolith_model_cycles(void) { return cycles; }",
    )


def c_file(title: str, *parts: str) -> str:
    opening = f"/* {title} Written by `systolith export`. */"
    includes = '#include "systolith_steps.h"\n\n#include "systolith_model.h"'
    return "\n\n".join([opening, includes, *parts]) + "\n"
