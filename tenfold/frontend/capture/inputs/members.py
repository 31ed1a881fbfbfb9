"""Looks up the members of a class without running any of them."""

from __future__ import annotations

import inspect
import types
from typing import Any

from tenfold.frontend.tracer.locations import is_user_scope


def class_member(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def is_user_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_user_scope(value.__globals__)


def wraps_user_function(value: Any) -> bool:
    """Whether this is what a library's decorator, such as `contextmanager`, made of one."""
    if type(value) is not types.FunctionType or is_user_function(value):
        return False
    return is_user_function(inspect.unwrap(value, stop=is_user_function))


def is_compiled(value: Any) -> bool:
    """By name, because that class is built on the tracer."""
    return any(base.__module__ == "tenfold.api.compile" for base in type(value).__mro__)


def user_method(cls: type, name: str) -> Any:
    member = class_member(cls, name)
    member = member.__func__ if type(member) is staticmethod else member
    is_users = is_user_function(member) or wraps_user_function(member) or is_compiled(member)
    return member if is_users else None


def slot_names(cls: type) -> list[str]:
    members = {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}
    members.pop("__dict__", None)
    return sorted(name for name, member in members.items() if inspect.ismemberdescriptor(member))


def attributes_of(instance: Any) -> list[tuple[str, Any]]:
    names = [name for name in slot_names(type(instance)) if hasattr(instance, name)]
    return [*getattr(instance, "__dict__", {}).items(), *((n, getattr(instance, n)) for n in names)]


def instance_of(cls: Any, attributes: dict[str, Any]) -> Any:
    instance = cls.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance
