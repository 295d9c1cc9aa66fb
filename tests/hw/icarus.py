"""Runs a small Verilog bench."""

import subprocess

from systolith import cosim


def icarus(folder, text, language="-g2005"):
    """What the module `bench` prints."""
    tool = cosim.find_tool("icarus")
    (folder / "all.v").write_text(text)
    build = [tool.program("iverilog"), language, "-s", "bench", "-o", "all.vvp", "all.v"]
    subprocess.run(build, cwd=folder, check=True)
    return subprocess.check_output([tool.program("vvp"), "-n", "all.vvp"], cwd=folder, text=True)
