import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

from buildlib import code_objects, host
from buildlib.jobs import BuildError, CompileError, relative


class BuildWithKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        try:
            embedded = relative(code_objects.build())
        except CompileError as failure:
            raise BuildError(str(failure)) from None
        ext.sources = [*map(relative, host.sources()), embedded]
        ext.include_dirs = [str(folder) for folder in host.include_folders()]
        super().build_extension(ext)


setup(
    ext_modules=[
        Extension(
            "amdkern._C",
            sources=[relative(path) for path in host.sources()],
            depends=[relative(path) for path in host.headers()],
            define_macros=list(host.MACROS.items()),
            extra_compile_args=host.FLAGS,
            extra_link_args=host.LINK_FLAGS,
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildWithKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
