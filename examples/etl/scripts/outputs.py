"""Writes the task's outputs, which downstream tasks can read."""

import os


def publish(**values: object) -> None:
    with open(os.environ["SPYHOP_OUTPUT"], "a", encoding="utf-8") as file:
        for name, value in values.items():
            print(f"{name}={value}", file=file)
