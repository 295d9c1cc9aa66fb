"""Dependencies that only some commands need."""

from importlib.util import find_spec

from systolith_model.errors import ToolError


def require_packages(purpose: str, *names: str) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise ToolError(
            f"{purpose} needs {' and '.join(missing)}; install Systolith with its `language` "
            "extra, as `make setup` and `pip install '.[language]'` do"
        )
