"""A result's keys, where classes have names."""

from collections.abc import Container, Mapping, Sequence


class Values(dict[str, float]):
    """By key. A class that its column named is still found under its number, as in `f1/0`."""

    def __init__(self, values: Mapping[str, float], names: Sequence[str] = ()) -> None:
        super().__init__(values)
        self._names = names

    def __missing__(self, key: str) -> float:
        if found := named_key(key, self._names, self):
            return self[found]
        raise KeyError(key)


def named_key(key: str, names: Sequence[str], keys: Container[str]) -> str | None:
    """Return the key that has a class's name where `key` has its number."""
    whole, slash, rest = key.partition("/")
    number, more, rest = rest.partition("/")
    if not (number.isdecimal() and int(number) < len(names)):
        return None
    named = f"{whole}{slash}{names[int(number)]}{more}{rest}"
    return named if named in keys and key not in keys else None
