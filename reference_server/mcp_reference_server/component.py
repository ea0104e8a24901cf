"""The base class of everything that a defect or a variant can replace."""

from typing import ClassVar, get_origin, get_type_hints


class Component:
    """Declares each dependency as an annotated attribute with no value, and receives it as a keyword argument.

    A subclass inherits the dependencies of its bases and may declare more.
    """

    def __init__(self, **dependencies: object) -> None:
        for name in self.get_dependency_types():
            setattr(self, name, dependencies[name])

    @classmethod
    def get_dependency_types(cls) -> dict[str, object]:
        hints = get_type_hints(cls).items()
        return {name: hint for name, hint in hints if get_origin(hint) is not ClassVar and not hasattr(cls, name)}
