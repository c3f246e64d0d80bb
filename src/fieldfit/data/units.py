"""Whether two spellings name one unit. Units are never converted."""

import re

_SYNONYMS = {
    "celsius": ("c", "degc", "degreec", "degreesc", "degreecelsius", "degreescelsius", "celsius"),
    "kelvin": ("k", "degk", "degreek", "degreesk", "kelvin", "kelvins"),
    "fahrenheit": ("f", "degf", "degreef", "degreesf", "fahrenheit"),
    "m": ("meter", "meters", "metre", "metres"),
    "V": ("volt", "volts"),
}
_CANONICAL = {spelling: unit for unit, spellings in _SYNONYMS.items() for spelling in spellings}


def same_unit(first: object, second: object) -> bool:
    """True for "degC" and "°C", or "m/s" and "m s-1". Case counts otherwise: mW is not MW."""
    return _canonical(str(first)) == _canonical(str(second))


def _canonical(unit: str) -> str:
    unit = re.sub(r"[\s_*^°º]", "", unit)
    unit = re.sub(r"/([A-Za-z]+)(\d?)", lambda match: f"{match[1]}-{match[2] or 1}", unit)
    return _CANONICAL.get(unit.lower(), unit)
