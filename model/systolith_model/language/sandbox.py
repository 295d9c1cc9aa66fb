"""A program that renders one chat template: JSON in, and JSON out.

Jinja's sandbox keeps the template from Python's objects and the files. Only the limits of a
process can stop one that loops for hours, or asks for a string of terabytes.
"""

import json
import resource
import sys
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

CPU_SECONDS = 3
MEMORY_BYTES = 2**30
MOST_CHARACTERS = 2**22


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _render(source: str, **variables: Any) -> str:
    """With the settings and helpers for which templates are written: those of `transformers`."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    text = environment.from_string(source).render(
        raise_exception=_refuse, strftime_now=lambda form: f"{datetime.now():{form}}", **variables
    )
    if len(text) > MOST_CHARACTERS:
        _refuse(f"it gives over {MOST_CHARACTERS:,} characters")
    return text.encode().decode()  # A lone surrogate is no text.


if __name__ == "__main__":
    limits = {resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_AS: MEMORY_BYTES}
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (limit, limit))
    try:
        reply = {"text": _render(**json.load(sys.stdin))}
    except Exception as error:
        reply = {"error": (str(error) or type(error).__name__)[:300]}
    json.dump(reply, sys.stdout)
