"""Dependencies that only some commands need."""

from importlib.util import find_spec

from systolith_model.errors import require


def require_packages(purpose: str, *names: str) -> None:
    missing = [name for name in names if find_spec(name) is None]
    require(
        not missing,
        f"{purpose} needs {' and '.join(missing)}; install Systolith with its `language` extra, "
        "as `make setup` and `pip install '.[language]'` do",
    )
