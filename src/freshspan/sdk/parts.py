"""Find the processors and exporters behind a processor or an exporter.

The SDK has no way to ask, and every library wraps them in layers of its own. So this follows references,
without running any of their code.
"""

import gc
from collections.abc import Iterable
from inspect import getattr_static
from types import CellType, FunctionType, MethodType, ModuleType, NoneType

from wrapt import ObjectProxy

from freshspan.sdk import private

#: Objects that may refer to a part without being one.
_CONTAINERS = (tuple, list, dict, MethodType, FunctionType, CellType, ObjectProxy)
_NO_PARTS = (*_CONTAINERS, type, ModuleType, str, int, float, NoneType)
#: A processor may hold any amount of other things.
_MAX_OBJECTS = 1000
_MAX_REFERENCES = 100


def parts_behind(outermost: Iterable[object]) -> list[object]:
    """These, and every processor and exporter that they lead to."""
    found = list(outermost)
    seen = set(map(id, found))
    for each in found:
        for inner in _references(each)[:_MAX_REFERENCES]:
            if id(inner) not in seen and len(found) < _MAX_OBJECTS and _leads_on(inner):
                seen.add(id(inner))
                found.append(inner)
    return list(filter(_is_part, found))


def _references(holder: object) -> list[object]:
    if type(holder) is FunctionType:
        return list(holder.__closure__ or ())
    if issubclass(type(holder), private.StockProcessor):
        return [private.exporter_of(holder), *gc.get_referents(holder)]  # type: ignore[arg-type]
    return gc.get_referents(holder)


def _leads_on(candidate: object) -> bool:
    return issubclass(type(candidate), _CONTAINERS) or _is_part(candidate)


def _is_part(candidate: object) -> bool:
    if issubclass(type(candidate), _NO_PARTS):
        return False
    return any(getattr_static(candidate, name, None) for name in ("on_end", "export"))
