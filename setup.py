import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

from buildlib import cache, code_objects, host
from buildlib.jobs import BuildError, CompileError, relative


class BuildWithKernels(build_ext):
    """setuptools compiles one file at a time and all or none, so it gets only the one that embeds kernels."""

    def build_extension(self, ext: Extension) -> None:
        try:
            ext.sources = [relative(code_objects.build())]
            ext.extra_objects = ext.depends = list(map(relative, host.objects(self.compiler.compiler_so)))
        except CompileError as failure:
            raise BuildError(str(failure)) from None
        ext.extra_compile_args = host.flags()
        super().build_extension(ext)
        cache.remove_unused()


setup(
    ext_modules=[Extension("amdkern._C", sources=[], extra_link_args=host.LINK_FLAGS, py_limited_api=True)],
    cmdclass={"build_ext": BuildWithKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
