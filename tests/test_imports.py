"""The package's layers, read from its source."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest

from buildlib.tables import ROOT

FRAMEWORKS = ("torch", "vllm", "transformers", "numpy", "cupy", "amdkern._torch", "amdkern._vllm")


def modules_in(folder):
    return {
        ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_text()
        )
        for path in folder.glob("amdkern/**/*.py*")
        if path.suffix in (".py", ".pyi")
    }


def imported_by(nodes, modules):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape this check"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (name.value for name in node.args if isinstance(name, ast.Constant))


def sort_imports(modules):
    """Imports inside functions count too. amdkern's lazy attributes do not, as no module uses them."""
    TopologicalSorter(
        {name: set(imported_by(ast.walk(tree), modules)) for name, tree in modules.items()}
    ).prepare()


def test_there_is_no_circle_of_imports():
    sort_imports(modules_in(ROOT / "python"))


def test_a_circle_through_a_function_is_found():
    modules = modules_in(ROOT / "python")
    modules["amdkern._api.layouts"] = ast.parse("def late():\n    from amdkern._torch import conv")
    with pytest.raises(CycleError):
        sort_imports(modules)


def test_the_api_loads_no_framework():
    modules = modules_in(ROOT / "python")
    loaded = {
        name: [each for each in imported_by(tree.body, modules) if each.startswith(FRAMEWORKS)]
        for name, tree in modules.items()
        if name.startswith("amdkern._api.")
    }
    assert loaded
    assert not any(loaded.values()), loaded
