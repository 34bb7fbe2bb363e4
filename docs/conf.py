"""Build the API reference from the docstrings: sphinx-build -W docs docs/_build"""

import inspect
import re
from functools import cached_property
from importlib import import_module
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

MODULES = [
    "evgram",
    "evgram.belief",
    "evgram.datasets",
    "evgram.datasets.street",
    "evgram.drives",
    "evgram.experiments",
    "evgram.teaching",
    "evgram.grammar",
    "evgram.maps",
    "evgram.maps.prior",
    "evgram.parse",
    "evgram.probes",
    "evgram.scene",
    "evgram.sources",
    "evgram.studies",
    "evgram.viz",
    "evgram.widgets",
    "evgram.workbench",
]

project = "evgram"
release = installed_version("evgram")
extensions = ["sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build"]
default_role = "py:obj"
add_module_names = False
toc_object_entries = False
autodoc_typehints = "none"  # the docstrings give the types, with shapes and units
autosummary_generate = False
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False
html_show_copyright = html_copy_source = False
html_theme_options = {"page_width": "1100px", "body_max_width": "none"}


def is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("evgram")


def members(cls: type) -> list[str]:
    """The explained fields, and the methods and properties that evgram defines."""
    found = {
        name
        for owner in filter(is_ours, cls.__mro__)
        for name, body in vars(owner).items()
        if inspect.isfunction(body)
        or isinstance(body, property | cached_property | classmethod | staticmethod)
    }
    found |= {*re.findall(r"(?m)^    (\w+): .*  #: ", inspect.getsource(cls))}
    return sorted(name for name in found if not name.startswith("_"))


def entry(name: str, value: Any) -> str:
    if not inspect.isclass(value):
        return f".. autofunction:: {name}\n"
    text, names = f".. autoclass:: {name}\n", members(value)
    if names:
        text += f"   :members: {', '.join(names)}\n"
    if len(names) > 8:  # a long class starts with a table of its members
        text += "\n   .. autosummary::\n      :nosignatures:\n\n"
        text += "".join(f"      {member}\n" for member in names if hasattr(value, member))
    return text


def page(module: str) -> str:
    """A table of the module's classes and functions, and then the docstring of each."""
    paths = [f"{module}.{name}" for name in import_module(module).__all__]
    table, entries = [], []
    for path in paths:
        home, _, name = path.rpartition(".")
        value = getattr(import_module(home), name)
        if not (inspect.isclass(value) or inspect.isfunction(value)) or not is_ours(value):
            continue
        if module == "evgram" and name in import_module("evgram.belief").__all__:
            path = f"evgram.belief.{name}"  # the table links to its entry on that page
        else:
            entries.append(entry(path, value))
        table.append(f"   ~{path.removeprefix(f'{module}.')}\n")
    title = f"{module}\n{'=' * len(module)}\n\n.. automodule:: {module}\n"
    return "\n".join([title, ".. autosummary::\n   :nosignatures:\n", "".join(table), *entries])


def setup(app: Any) -> None:
    folder = Path(app.srcdir) / "api"
    folder.mkdir(exist_ok=True)
    for module in MODULES:
        (folder / f"{module}.rst").write_text(page(module), "utf-8")
