"""Stands in for a cluster service's command line. A cluster is a directory, and a job is a JSON file in it."""

import csv
import json
import os
import shutil
import sys
import time
from pathlib import Path

JOB_SECONDS = 2
NOT_READY_STATUS = 75
STORAGE = Path(os.environ["STORAGE"])
DATE = os.environ["SPYHOP_DATE"]
CLUSTER = STORAGE / "clusters" / os.environ["SPYHOP_RUN"]


def write_output(name: str, value: object) -> None:
    with open(os.environ["SPYHOP_OUTPUT"], "a") as outputs:
        print(f"{name}={value}", file=outputs)


def submit_job(token: str) -> None:
    """A repeated token gives the same job."""
    job_file = CLUSTER / token
    if not job_file.exists():
        job_file.write_text(json.dumps({"ends_at": time.time() + JOB_SECONDS}))
    write_output("id", token)


def check_job(job_id: str) -> None:
    job = json.loads((CLUSTER / job_id).read_text())
    if job.get("is_cancelled"):
        sys.exit("The job was cancelled.")
    if time.time() < job["ends_at"]:
        sys.exit(NOT_READY_STATUS)
    with open(STORAGE / "inbox" / DATE / "orders.csv", encoding="utf-8-sig", newline="") as source:
        orders = {row["id"]: row for row in csv.DictReader(source) if row["amount"].strip()}
    (STORAGE / "clean").mkdir(exist_ok=True)
    (STORAGE / "clean" / f"{DATE}.json").write_text(json.dumps(list(orders.values())))
    write_output("rows", len(orders))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["create"]:
            CLUSTER.mkdir(parents=True, exist_ok=True)
        case ["delete"]:
            shutil.rmtree(CLUSTER, ignore_errors=True)
        case ["submit", token]:
            submit_job(token)
        case ["check", job_id]:
            check_job(job_id)
        case ["cancel", job_id]:
            (CLUSTER / job_id).write_text(json.dumps({"is_cancelled": True}))
        case _:
            sys.exit("usage: cluster.py create | delete | submit TOKEN | check ID | cancel ID")
