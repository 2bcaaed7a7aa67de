"""The build back end: setuptools', which here also asks pip for a compiler if the machine has none."""

from setuptools.build_meta import *  # noqa: F403

from buildlib import selection


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return selection.requirements()


get_requires_for_build_editable = get_requires_for_build_wheel
