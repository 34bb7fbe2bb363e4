"""Every public call has a real signature and a numpydoc docstring."""

import inspect
import re
from importlib import import_module
from typing import Protocol

import pytest
from numpydoc.validate import Validator, get_doc_object, validate

PUBLIC = [
    "parse",
    "belief",
    "scene",
    "datasets",
    "datasets.street",
    "maps",
    "maps.prior",
    "sources",
    "grammar",
    "drives",
    "experiments",
    "studies",
    "probes",
    "teaching",
    "viz",
    "widgets",
    "workbench",
]
# Missing text, unknown or unordered sections, and parameters or results that are not explained.
# A plain result needs no section of its own, if the summary names it and starts with "Return".
CHECKS = {"GL06", "GL07", "GL08", "SS01", "PR01", "PR02", "PR03", "PR04", "PR07", "RT01", "RT03"}


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("evgram")


def public_calls(module):
    """The names in `__all__`, and the methods and properties that evgram gives those classes."""
    for name in module.__all__:
        value = getattr(module, name)
        if not (inspect.isroutine(value) or inspect.isclass(value)) or not is_ours(value):
            continue
        yield f"{module.__name__}.{name}", value
        for owner in filter(is_ours, getattr(value, "__mro__", ())):
            for member, body in vars(owner).items():
                defined = inspect.isroutine(body) or isinstance(body, property)
                if defined and not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def faults(name, value):
    errors = [error for error in validate(name)["errors"] if error[0] in CHECKS]
    if not callable(value) or Protocol in getattr(value, "__bases__", ()):  # a summary will do
        return [text for code, text in errors if code in ("GL08", "SS01")]
    docstring = Validator(get_doc_object(value))
    if inspect.isclass(value):  # the fields of a result may be explained beside them
        listed = {*re.findall(r"(?m)^    (\w+): .*  #: ", inspect.getsource(value))}
        if {*docstring.signature_parameters} <= listed | {*docstring.doc_parameters}:
            errors = [error for error in errors if error[0] != "PR01"]
    if docstring.summary.startswith("Return "):
        errors = [error for error in errors if error[0] != "RT01"]
    vague = {"*args", "**kwargs"} & {*docstring.signature_parameters}
    return [text for _, text in errors] + [
        f"It takes {one}" for one in vague if not is_error(value)
    ]


def is_error(value):
    return inspect.isclass(value) and issubclass(value, Exception)


@pytest.mark.parametrize("module", ["evgram", *(f"evgram.{name}" for name in PUBLIC)])
def test_every_public_call_explains_its_arguments_and_its_result(module):
    calls = dict(public_calls(import_module(module)))
    found = [f"{name}: {text}" for name, value in calls.items() for text in faults(name, value)]
    assert calls
    assert not found, "\n".join(found)
