"""Lists that are spread over attributes, as `prefix.0.role`, `prefix.0.content` and so on."""

from collections import defaultdict

from ..shapes import Json


def numbered(attributes: Json, prefix: str) -> list[Json]:
    """Each element's attributes, under the rest of their names."""
    elements: defaultdict[int, Json] = defaultdict(dict)
    for name, value in attributes.items():
        if name.startswith(f"{prefix}."):
            number, _, rest = name[len(prefix) + 1 :].partition(".")
            if number.isdecimal():
                elements[int(number)][rest] = value
    return [elements[number] for number in sorted(elements)]
