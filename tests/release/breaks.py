"""Lists the ways in which today's code breaks what a release recorded. Additions break nothing."""

import inspect

from tests.release.hints import CHANGED
from tests.release.interface import parameters

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_NAMED = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def in_json(old, new, at="$"):
    """Each key or value of `old` that `new` lacks. Objects may gain keys, and results claims,
    assumptions and notes of a simulated time."""
    if isinstance(old, dict) and isinstance(new, dict):
        breaks = [f"{at}.{key} is gone" for key in old if key not in new]
        for key in (key for key in old if key in new):
            breaks += in_json(old[key], new[key], f"{at}.{key}")
        return breaks
    if isinstance(old, list) and isinstance(new, list):
        if at.endswith(".claims"):
            names = [claim["claim"] for claim in old]
            new = [claim for claim in new if claim["claim"] in names]
        if at.endswith(".assumptions"):
            new = [line for line in new if line in old]
        if at.endswith(".notes"):
            new = [note for note in new if note in old or not note.startswith("simulated, ")]
        if len(old) == len(new):
            return [b for i in range(len(old)) for b in in_json(old[i], new[i], f"{at}[{i}]")]
    if at.endswith(".hint"):
        old = CHANGED.get(old, old)
    return [] if (type(old), old) == (type(new), new) else [f"{at} was {old!r}, and is {new!r}"]


def in_call(old, function):
    """Tries the shortest and the longest call that the recorded parameters allowed."""
    signature, new = inspect.signature(function), parameters(function)
    breaks = []
    for given in (old, [parameter for parameter in old if len(parameter) == 2]):
        for positional in (_POSITIONAL, ("POSITIONAL_ONLY",)):
            arguments = [name for name, kind, *_ in given if kind in positional]
            named = [name for name, kind, *_ in given if kind in _NAMED and name not in arguments]
            try:
                signature.bind(*arguments, **dict.fromkeys(named))
            except TypeError as error:
                breaks.append(str(error))
    places, new_places = _places(old), _places(new)
    defaults = {name: default for name, _, *default in new}
    for name, kind, *default in old:
        if kind.startswith("VAR_") and kind not in [each[1] for each in new]:
            breaks.append(f"it takes no further {name}")
        if name in places and new_places.get(name, places[name]) != places[name]:
            breaks.append(f"{name} has moved")
        if default and defaults.get(name, default) != default:
            breaks.append(f"the default of {name} was {default[0]}")
    return list(dict.fromkeys(breaks))


def _places(described):
    return {name: place for place, (name, kind, *_) in enumerate(described) if kind in _POSITIONAL}


def in_command(old, new):
    """Compares two lists of a command's parameters."""
    breaks = []
    for was in old:
        name = was["spellings"][0]
        now = next((flag for flag in new if name in flag["spellings"]), None)
        if now is None:
            breaks.append(f"{name} is gone")
            continue
        for key in ("spellings", "choices"):
            if now[key]:  # a flag without choices takes any word
                breaks += [f"{name} has lost {each}" for each in was[key] if each not in now[key]]
        for key in ("default", "values", "repeats"):
            if now[key] != was[key]:
                breaks.append(f"{name}: {key} was {was[key]}, and is {now[key]}")
    required = {spelling for flag in old if flag["required"] for spelling in flag["spellings"]}
    for flag in new:
        if flag["required"] and required.isdisjoint(flag["spellings"]):
            breaks.append(f"{flag['spellings'][0]} is now required")
    return breaks
