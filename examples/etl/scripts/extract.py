"""Reads a CSV of orders, rejects invalid rows and publishes the rest as JSON."""

import csv
import json
import sys
from datetime import date
from decimal import Decimal

from outputs import publish

orders: dict[str, dict[str, object]] = {}
rejected = 0
with open(sys.argv[1], newline="", encoding="utf-8-sig") as file:
    rows = csv.DictReader(file, restval="")
    for row in rows:
        try:
            if row["id"] in orders:
                raise ValueError(f"order {row['id']} is repeated")
            orders[row["id"]] = {
                "month": date.fromisoformat(row["day"]).strftime("%Y-%m"),
                "region": row["region"].strip().lower(),
                "product": row["product"],
                "cents": int(Decimal(row["price"]) * 100) * int(row["quantity"]),
            }
        except (ValueError, ArithmeticError) as error:
            print(f"rejected line {rows.line_num}: {error}")
            rejected += 1

if not orders:
    sys.exit(f"{sys.argv[1]} has no valid order")
print(f"kept {len(orders)} orders, rejected {rejected}")
publish(orders=json.dumps(list(orders.values())), kept=len(orders), rejected=rejected)
