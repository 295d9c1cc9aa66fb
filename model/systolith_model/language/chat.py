"""A model's chat template. It is a user's file, so it runs in `sandbox`, a process of its own."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from systolith_model.errors import require


class ChatTemplate(NamedTuple):
    source: str
    bos_token: str
    eos_token: str

    def render(self, prompt: str, system: str | None = None) -> str:
        """The text after which the assistant answers `prompt`."""
        turns = {"system": system, "user": prompt}
        messages = [{"role": role, "content": x} for role, x in turns.items() if x is not None]
        request = self._asdict() | {"messages": messages, "add_generation_prompt": True}
        done = subprocess.run(
            [sys.executable, "-P", Path(__file__).with_name("sandbox.py")],
            input=json.dumps(request).encode(),
            capture_output=True,
        )
        require(done.returncode == 0, "its chat template takes too much time or memory")
        reply = json.loads(done.stdout)
        require("text" in reply, f"its chat template fails: {reply.get('error')}")
        return str(reply["text"])
