"""The public names, signatures and flags, a line for each fact.

`python -m tests.release.surface` adds the new lines to surface.txt. It removes none: a line that
was released stays true for good.
"""

import dataclasses
import inspect
from pathlib import Path

import mdp_guarantees as mg
from mdp_guarantees.cli.app import COMMANDS, app
from mdp_guarantees.envs.registration import BUILT_IN

RECORD = Path(__file__).with_name("surface.txt")


def parameters(name, function):
    """A line for each parameter, so that a new optional one changes none of the others."""
    found = list(inspect.signature(function).parameters.values())
    required = [item.name for item in found if item.default is item.empty and item.name != "self"]
    yield f"{name} requires ({', '.join(required)})"
    for place, item in enumerate(item for item in found if item.name != "self"):
        where = "" if item.kind is item.KEYWORD_ONLY else f" at {place}"
        default = "" if item.default is item.empty else f"={item.default!r}"
        yield f"{name} takes {item.name}{default}{where}"


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("mdp_guarantees")]
    if dataclasses.is_dataclass(kind):  # Results, which users read and never build.
        fields = [field.name for field in dataclasses.fields(kind)]
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    elif any("__init__" in vars(base) for base in ours):
        yield from parameters(name, kind.__init__)
    for member in {member for base in ours for member in vars(base)}:
        # scikit-learn adds the set_*_request methods.
        if not member.startswith("_") and not member.endswith("_request"):
            yield f"{name}.{member}"
            if inspect.isfunction(value := getattr(kind, member)):
                yield from parameters(f"{name}.{member}", value)


def names(prefix, package):
    for name in package.__all__:
        yield (full := f"{prefix}.{name}")
        value = getattr(package, name)
        if inspect.ismodule(value):
            yield from names(full, value)
        elif inspect.isclass(value):
            yield from members(full, value)
        elif callable(value):
            yield from parameters(full, value)


def flags():
    for command in COMMANDS:
        for argument in app[command].assemble_argument_collection(
            default_parameter=app.default_parameter
        ):
            if argument.children:
                continue
            field = argument.field_info
            default = " is required" if argument.required else f"={field.default!r}"
            where = "" if argument.index is None else f" at {argument.index}"
            for name in argument.names:
                yield f"mdp-guarantees {command} {name}{default}{where}"


def current():
    envs = (f"env {name} is {env.id}, {env.horizon} steps" for name, env in BUILT_IN.items())
    return {*names("mg", mg), *flags(), *envs}


def recorded():
    return set(RECORD.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    RECORD.write_text("\n".join(sorted(recorded() | current())) + "\n", encoding="utf-8")
