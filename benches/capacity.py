"""DynamoDB's capacity units, by AWS's documented rules.

MiniStack's own `ConsumedCapacity` ignores the size of what is read, and is absent when a condition fails.
"""

import base64
import math
from typing import Any

Item = dict[str, dict[str, Any]]
Json = dict[str, Any]

BYTES_PER_KB = 1024


def compute_value_size(value: dict[str, Any]) -> int:
    ((kind, content),) = value.items()
    if kind == "S":
        return len(content.encode())
    if kind == "B":
        return len(base64.b64decode(content))
    if kind == "N":
        return 1 + math.ceil(len(content.replace(".", "").strip("-0")) / 2)
    if kind in ("BOOL", "NULL"):
        return 1
    raise ValueError(f"cannot compute the size of an attribute of type {kind}")


def compute_item_size(item: Item | None) -> int:
    return sum(len(name.encode()) + compute_value_size(value) for name, value in (item or {}).items())


def count_write_units(*items: Item | None) -> int:
    """Returns the units for the largest of `items`: a write is charged for the larger of the old and new item."""
    return max(1, math.ceil(max(map(compute_item_size, items)) / BYTES_PER_KB))


def count_units_to_read(items: list[Item], request: Json) -> float:
    """Returns one unit for each 4 KB of `items`, or half of that for an eventually consistent read."""
    return max(1, math.ceil(sum(map(compute_item_size, items)) / (4 * BYTES_PER_KB))) * (
        1 if request.get("ConsistentRead") else 0.5
    )


class Table:
    """A copy of a table's items, because a write's capacity units depend on the size of the previous item."""

    def __init__(self, description: Json) -> None:
        self.keys = [key["AttributeName"] for key in description["KeySchema"]]
        self.indexes = [
            ([key["AttributeName"] for key in index["KeySchema"]], index["Projection"]["ProjectionType"])
            for index in description["GlobalSecondaryIndexes"]
        ]
        self.items: dict[str, Item] = {}

    def project_item(self, item: Item | None, keys: list[str], projection: str) -> Item | None:
        """Returns the entry of `item` in the index with the key attributes `keys`, or None if it has none."""
        if item is None or not all(key in item for key in keys):
            return None
        return item if projection == "ALL" else {key: item[key] for key in keys + self.keys}

    def count_index_units(self, old: Item | None, new: Item | None) -> int:
        units = 0
        for keys, projection in self.indexes:
            before, after = self.project_item(old, keys, projection), self.project_item(new, keys, projection)
            if before and after and any(before[key] != after[key] for key in keys):
                units += count_write_units(before) + count_write_units(after)
            elif before != after:
                units += count_write_units(before, after)
        return units

    def apply_write(
        self, kind: str, request: Json, response: Json | None, table_unit_multiplier: int
    ) -> tuple[int, Item | None]:
        """Returns the write's capacity units and the item that it stored, if any.

        `response` is None if a condition failed.
        """
        key = str([(request.get("Item") or request["Key"])[name] for name in self.keys])
        old = self.items.get(key)
        if response is None or kind == "ConditionCheck":
            return table_unit_multiplier * count_write_units(old, request.get("Item")), None
        new: Item | None = response["Attributes"] if kind == "Update" else request.get("Item")
        self.items.pop(key, None)
        if new:
            self.items[key] = new
        # A transaction doubles the table's units. Index writes are not transactional, so they are not doubled.
        return table_unit_multiplier * count_write_units(old, new) + self.count_index_units(old, new), new

    def apply_writes(self, action: str, request: Json, response: Json | None) -> list[tuple[int, Item | None]]:
        if action == "TransactWriteItems":
            parts = request["TransactItems"]
            return [self.apply_write(kind, write, response, 2) for part in parts for kind, write in part.items()]
        return [self.apply_write(action.removesuffix("Item"), request, response, 1)]

    def count_stored_bytes(self) -> int:
        """Returns the size of all items and index entries, plus AWS's overhead of 100 bytes each."""
        projections = (
            [item, *(self.project_item(item, *index) for index in self.indexes)] for item in self.items.values()
        )
        return sum(compute_item_size(entry) + 100 for entries in projections for entry in entries if entry)


def count_read_units(action: str, request: Json, response: Json) -> float:
    if action == "GetItem":
        return count_units_to_read([response.get("Item", {})], request)
    if action == "Query" and "FilterExpression" not in request:
        return count_units_to_read(response["Items"], request)
    if action == "BatchGetItem":
        ((table, table_request),) = request["RequestItems"].items()
        found = response["Responses"].get(table, [])
        absent: list[Item] = [{}] * (len(table_request["Keys"]) - len(found))
        return sum(count_units_to_read([item], table_request) for item in found + absent)
    raise ValueError(f"cannot compute read units for this {action} request")
