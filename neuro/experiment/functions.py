"""Runs a function from the user's own file, and says at which of its lines it failed."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from neuro.errors import InputError, NeuroError, first_line, suggestion


def call(file: Path, function: str, parameters: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
    """Its folder is on the import path meanwhile. Of `offered`, it gets the arguments that it names."""
    spec = importlib.util.spec_from_file_location(f"neuro_model_{file.stem}", file)
    if spec is None or spec.loader is None:
        raise InputError(f"{file} is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(file.resolve().parent))
    try:
        spec.loader.exec_module(module)
        functions = [name for name, value in vars(module).items() if callable(value)]
        if function not in functions:
            raise InputError(f"{file} has no function {function!r}. {suggestion(function, functions)}")
        return getattr(module, function)(**_arguments(getattr(module, function), parameters, offered))
    except (Exception, SystemExit) as error:  # the user's code can raise anything
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == spec.origin
        ]
        place = f"{file}, line {lines[-1]}" if lines else file
        if not isinstance(error, NeuroError):
            raise InputError(f"{place} failed ({first_line(error)}). Correct it.") from error
        raise (type(error)(f"{place}: {error}") if lines else error) from None
    finally:
        sys.path.remove(folder)


def _arguments(
    function: Callable[..., Any], parameters: Mapping[str, Any], offered: Mapping[str, Any]
) -> dict[str, Any]:
    named = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
    for name in parameters:
        if name not in named and not takes_any:
            own = [option for option in named if option not in offered]
            remedy = suggestion(name, own) if own else "It takes none."
            raise InputError(f"model.parameters has {name!r}, which the function does not take. {remedy}")
    return {name: value for name, value in offered.items() if name in named} | dict(parameters)
