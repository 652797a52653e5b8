"""The list of public functions, for tests that apply to each of them."""

import inspect

import vedette


def get_public_functions():
    """Return each function in `vedette.__all__` or in one of its groups, by its dotted name below `vedette`."""
    functions = {}
    for name in vedette.__all__:
        value = getattr(vedette, name)
        if inspect.isfunction(value):
            functions[name] = value
        elif inspect.ismodule(value):
            for member_name, member in inspect.getmembers(value, inspect.isfunction):
                if member.__module__ == value.__name__ and not member_name.startswith("_"):
                    functions[f"{name}.{member_name}"] = member
    return functions
