"""Runs the JSON list of checks on standard input against botocore's models. It makes no request.

An `api` check covers a service's names, response paths and states. An `exchange` check covers one request and its
response. Prints each mismatch, or else the number of checks.
"""

import functools
import json
import re
import sys
from collections.abc import Iterator
from typing import Any

import botocore.session

# By signing name, where botocore's name differs.
MODEL_NAMES = {"elasticmapreduce": "emr", "states": "stepfunctions"}
# Athena's model has moved to REST JSON with the same shapes. Earlier SDKs send this protocol.
ATHENA_PROTOCOL = {"protocol": "json", "jsonVersion": "1.1", "targetPrefix": "AmazonAthena"}
JSON_TYPES: dict[str, tuple[type, ...]] = {
    "structure": (dict,),
    "map": (dict,),
    "list": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "long": (int,),
    "double": (int, float),
    "timestamp": (int, float),
}


@functools.cache
def load_model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(MODEL_NAMES.get(service, service))


def find_shape(model: Any, action: str, path: str) -> Any:
    """Returns the shape at the JSON pointer `path` in the response to `action`, or None."""
    shape = model.operation_model(action).output_shape
    for segment in path.split("/")[1:]:
        if shape.type_name == "list" and segment.isdigit():
            shape = shape.member
        elif shape.type_name == "map":
            shape = shape.value
        elif segment in getattr(shape, "members", {}):
            shape = shape.members[segment]
        else:
            return None
    return shape


def check_api(model: Any, check: dict[str, Any]) -> Iterator[str]:
    variable = "AWS_ENDPOINT_URL_" + model.service_id.upper().replace(" ", "_")
    for field, expected in [
        ("service", model.signing_name),
        ("host", model.endpoint_prefix),
        ("endpoint_variable", variable),
    ]:
        if check[field] != expected:
            yield f"{field} is {check[field]}, not {expected}"
    for action, path in check["paths"]:
        shape = find_shape(model, action, path)
        if shape is None or shape.type_name not in ("string", "integer", "timestamp"):
            yield f"the response to {action} has no scalar at {path}"
    states = set(getattr(find_shape(model, *check["state_path"]), "enum", []))
    terminal_states = set(check["terminal_states"])
    if states and (mismatches := (terminal_states - states) | (states - terminal_states - set(check["other_states"]))):
        yield f"the states {sorted(mismatches)} are unclassified, or not in the model"


def check_value(shape: Any, value: Any, path: str, *, is_complete: bool) -> Iterator[str]:
    """`is_complete` means that required members must be present."""
    if type(value) not in JSON_TYPES[shape.type_name]:
        yield f"{path} is not a {shape.type_name}"
        return
    size = len(value) if isinstance(value, str | list | dict) else value
    if not shape.metadata.get("min", size) <= size <= shape.metadata.get("max", size):
        yield f"{path} has the size {size}, which is out of range"
    if value not in (shape.metadata.get("enum") or [value]):
        yield f"{path} has the unknown value {value}"
    children = []
    if shape.type_name == "structure":
        yield from (f"{path}.{name} is unknown" for name in value if name not in shape.members)
        yield from (f"{path}.{name} is missing" for name in shape.required_members if is_complete and name not in value)
        children = [(name, shape.members[name], item) for name, item in value.items() if name in shape.members]
    elif shape.type_name == "map":
        children = [(name, shape.value, item) for name, item in value.items()]
    elif shape.type_name == "list":
        children = [(index, shape.member, item) for index, item in enumerate(value)]
    for name, child_shape, child in children:
        yield from check_value(child_shape, child, f"{path}.{name}", is_complete=is_complete)


def check_exchange(model: Any, check: dict[str, Any]) -> Iterator[str]:
    action = check["action"]
    operation = model.operation_model(action)
    metadata = ATHENA_PROTOCOL if check["service"] == "athena" else model.metadata
    if metadata["protocol"] == "json":
        route = {"method": "POST", "requestUri": "/"}
        headers = [f"application/x-amz-json-{metadata['jsonVersion']}", f"{metadata['targetPrefix']}.{action}"]
    else:
        route, headers = operation.http, ["application/json", ""]
    match = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route["requestUri"]), check["path"])
    if not match or check["method"] != route["method"] or [check["content_type"], check["target"]] != headers:
        yield f"{action} must use {dict(route)} and {headers}: {check}"
        return
    yield from check_value(operation.input_shape, check["input"] | match.groupdict(), action, is_complete=True)
    if check["output"]:
        yield from check_value(operation.output_shape, check["output"], f"{action} response", is_complete=False)


def main() -> None:
    checks = json.load(sys.stdin)
    checkers = {"api": check_api, "exchange": check_exchange}
    errors = [
        f"{check['service']}: {error}"
        for check in checks
        for error in checkers[check["check"]](load_model(check["service"]), check)
    ]
    print("\n".join(errors) or f"{len(checks)} checks passed")
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
