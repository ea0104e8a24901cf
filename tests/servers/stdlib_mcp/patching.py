"""Defects and variants are patches: functions that modify a service instance before it starts."""

from functools import partial


class PatchRegistry(dict):
    """Patch functions by command-line name."""

    def register(self, name):
        return partial(self.setdefault, name)


def wrap_method(instance, method_name):
    """Replace a method of `instance` with the decorated function, whose first argument is the original method."""
    return lambda wrapper: setattr(instance, method_name, partial(wrapper, getattr(instance, method_name)))
