"""The limits in botocore's service models that botocore itself does not enforce."""

import re


def breaches(value, shape, where):
    limits = shape.metadata
    size = len(value) if isinstance(value, str | list | dict) else value
    if shape.type_name not in ("structure", "timestamp", "boolean") and not (
        limits.get("min", size) <= size <= limits.get("max", size)
    ):
        yield f"{where} is out of range"
    if shape.type_name == "structure":
        yield from (f"{where} lacks {name}" for name in shape.required_members if name not in value)
        for name, member in value.items():
            yield from breaches(member, shape.members[name], f"{where}.{name}")
    elif shape.type_name == "list":
        for item in value:
            yield from breaches(item, shape.member, where)
    elif shape.type_name == "map":
        for name, item in value.items():
            yield from breaches(name, shape.key, where)
            yield from breaches(item, shape.value, f"{where}.{name}")
    elif shape.type_name == "string":
        if shape.enum and value not in shape.enum:
            yield f"{where} is not a known value: {value}"
        if "pattern" in limits and not re.fullmatch(_pythonic(limits["pattern"]), value):
            yield f"{where} does not match {limits['pattern']}: {value}"


def _pythonic(pattern):
    for unicode_class, nearest in ((r"\p{L}", r"\w"), (r"\p{Z}", " "), (r"\p{N}", "0-9")):
        pattern = pattern.replace(unicode_class, nearest)
    # Java writes a range of characters beyond 16 bits as two surrogate pairs.
    return pattern.replace(r"\uD800\uDC00-\uDBFF\uDFFF", r"\U00010000-\U0010FFFF")
