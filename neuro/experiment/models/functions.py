"""Runs a function from the user's own file, and says at which of its lines it failed."""

import ast
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from neuro.errors import InputError, NeuroError, first_line, suggestion
from neuro.files.document import UnknownKeyError

# What users' files have imported from their own folders, as it was then, by the module's name.
_IMPORTED: dict[str, list[tuple[Path, bytes]]] = {}


def call(file: Path, function: str, parameters: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
    """Call a function, with its folder on the import path and with the `offered` arguments that it names."""
    spec = importlib.util.spec_from_file_location(f"neuro_model_{file.stem}", file)
    if spec is None or spec.loader is None:
        raise InputError(f"{file} is not a Python file.")
    _forget_outdated(file.resolve())
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(file.resolve().parent))
    try:
        # Not through its loader, which trusts old bytecode after an edit of the same size within a second.
        exec(compile(file.read_bytes(), str(spec.origin), "exec"), vars(module))
        functions = [name for name, value in vars(module).items() if callable(value)]
        if function not in functions:
            raise InputError(f"{file} has no function {function!r}. {suggestion(function, functions)}")
        named = inspect.signature(vars(module)[function]).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values()):
            _require_among(parameters, named, offered)
        taken = {name: value for name, value in offered.items() if name in named}
        return vars(module)[function](**taken | dict(parameters))
    except (Exception, SystemExit) as error:  # the user's code can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == spec.origin]
        place = f"{file}, line {lines[-1]}" if lines else file
        if not isinstance(error, NeuroError):
            raise InputError(f"{place} failed ({first_line(error)}). Correct it.") from error
        raise (type(error)(f"{place}: {error}") if lines else error) from None
    finally:
        sys.path.remove(folder)


def with_imports(file: Path) -> list[Path]:
    """List a Python file, and all that it imports from its own folder."""
    paths = [file]
    for each in paths:
        for top in _imported(each):
            modules = [*file.parent.glob(f"{top}.py"), *sorted((file.parent / top).rglob("*.py"))]
            paths += [module for module in modules if module not in paths]
    return paths


def imports(file: Path, package: str) -> bool:
    """True if a Python file imports a package, itself or through a file in its own folder."""
    return any(package in _imported(each) for each in with_imports(file))


def _imported(file: Path) -> Iterator[str]:
    """Yield the top package of each import in a file."""
    for node in ast.walk(parsed(file)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module] if isinstance(node, ast.ImportFrom) and node.module else names:
            yield name.partition(".")[0]


def _forget_outdated(file: Path) -> None:
    """Forget the edited modules that a file imports, since a notebook or a worker outlives an edit."""
    now: dict[str, list[tuple[Path, bytes]]] = {}
    for path in with_imports(file)[1:]:
        with suppress(OSError):
            name = path.relative_to(file.parent).parts[0].removesuffix(".py")
            now.setdefault(name, []).append((path, path.read_bytes()))
    if any(_IMPORTED.get(name, files) != files for name, files in now.items()):
        for name in [name for name in sys.modules if name.partition(".")[0] in _IMPORTED.keys() & now]:
            del sys.modules[name]
    for path, _ in (entry for name, files in now.items() if name not in sys.modules for entry in files):
        with suppress(OSError):  # its bytecode may be as outdated
            Path(importlib.util.cache_from_source(str(path))).unlink()
    _IMPORTED.update({name: files for name, files in now.items() if name not in sys.modules})


def require_takes(file: Path, function: str, parameters: Collection[str]) -> None:
    """Refuse parameters that a function's source shows it not to take. Calling it checks the rest."""
    if (named := _arguments(file, function)) is not None:
        _require_among(parameters, named, ())


def may_take(file: Path, function: str, parameter: str) -> bool:
    """False if a function's source shows that it does not take a parameter."""
    return (named := _arguments(file, function)) is None or parameter in named


def _arguments(file: Path, function: str) -> list[str] | None:
    """The names of all of a function's parameters, if its source shows them."""
    defined = {node.name: node for node in parsed(file).body if isinstance(node, ast.FunctionDef)}
    if (node := defined.get(function)) and not node.decorator_list and not node.args.kwarg:
        return [argument.arg for argument in node.args.args + node.args.kwonlyargs]
    return None


def parsed(file: Path) -> ast.Module:
    """Parse a file. A broken one gives an empty module, and running it reports the fault."""
    try:
        return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.parse("")


def _require_among(parameters: Collection[str], named: Collection[str], offered: Collection[str]) -> None:
    for name in parameters:
        if name not in named:
            options = [option for option in named if option not in offered]
            remedy = suggestion(name, options) if options else "It takes none."
            problem = f"model.parameters has {name!r}, which the function does not take"
            raise UnknownKeyError(f"{problem}. {remedy}")
