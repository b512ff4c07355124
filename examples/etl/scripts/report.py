"""Prints the report, and publishes its headline as outputs."""

import json
import os

from outputs import publish


def read_ranked_totals(variable: str) -> list[tuple[str, int]]:
    totals: dict[str, int] = json.loads(os.environ[variable])
    return sorted(totals.items(), key=lambda total: -total[1])


def format_section(title: str, totals: list[tuple[str, int]]) -> list[str]:
    rows = [f"  {name:<10}{cents / 100:>12,.2f}" for name, cents in totals]
    return ["", title, *rows]


top = int(os.environ["top"])
kept, rejected = os.environ["KEPT"], os.environ["REJECTED"]
revenue = sum(cents for _, cents in read_ranked_totals("BY_REGION")) / 100
lines = [f"Revenue of {revenue:,.2f} from {kept} orders ({rejected} rejected)"]
lines += format_section("By region", read_ranked_totals("BY_REGION"))
lines += format_section(f"Top {top} products", read_ranked_totals("BY_PRODUCT")[:top])
lines += format_section("By month", sorted(read_ranked_totals("BY_MONTH")))

print(*lines, sep="\n")
publish(revenue=f"{revenue:.2f}", summary=lines[0])
