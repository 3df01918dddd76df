"""Holds answers against one of Google's discovery documents.

Usage: discovery.py API.VERSION, with a JSON list of [schema, answer] on standard input. Prints each mismatch.
"""

import json
import sys
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

TYPES: dict[str, type | tuple[type, ...]] = {
    "array": list,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "object": dict,
    "string": str,
}


def schemas_of(api: str) -> dict[str, Any]:
    return json.loads(files("googleapiclient").joinpath(f"discovery_cache/documents/{api}.json").read_text())["schemas"]


def mismatches(schemas: dict[str, Any], schema: dict[str, Any], value: Any, path: str) -> Iterator[str]:
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    if not isinstance(value, TYPES.get(schema["type"], object)):
        yield f"{path}: {value!r} is no {schema['type']}"
    elif "enum" in schema and value not in schema["enum"]:
        yield f"{path}: {value!r} is not among {schema['enum']}"
    elif schema["type"] == "array":
        for item in value:
            yield from mismatches(schemas, schema["items"], item, f"{path}[]")
    elif schema["type"] == "object":
        for name, field in value.items():
            described = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
            if described is None:
                yield f"{path}: Google has no field {name}"
            else:
                yield from mismatches(schemas, described, field, f"{path}.{name}")


def main() -> int:
    schemas = schemas_of(sys.argv[1])
    found = [line for name, value in json.load(sys.stdin) for line in mismatches(schemas, {"$ref": name}, value, name)]
    print("\n".join(found))
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
