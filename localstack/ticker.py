#!/usr/bin/env python3
"""Fires the EventBridge schedules that LocalStack stores but never fires.

Usage: ticker.py [ENDPOINT]    (default: AWS_ENDPOINT_URL, else http://127.0.0.1:4566)

Once a minute it invokes the Lambda target of each enabled schedule that is due. Its requests carry no
valid signature, so only an emulator accepts them.
"""

import calendar
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from datetime import date, datetime
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import ProxyHandler, Request, build_opener
from zoneinfo import ZoneInfo

MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
UNIT_MINUTES = {"minute": 1, "hour": 60, "day": 1440}


def replace_names_with_numbers(field: str, names: list[str]) -> str:
    return re.sub("[A-Z]{3}", lambda name: str(names.index(name[0]) + 1), field.upper())


def matches_field(field: str, value: int, low: int, high: int) -> bool:
    """Whether `value` matches `field`, which may have lists, wrapping ranges and steps within `low` to `high`."""
    size = high - low + 1
    for item in field.split(","):
        span, _, step = item.partition("/")
        first, _, last = (f"{low}-{high}" if span in ("*", "?") else span).partition("-")
        end = int(last or (high if step else first))
        offset = (value - int(first)) % size
        if offset <= (end - int(first)) % size and offset % int(step or 1) == 0:
            return True
    return False


def matches_day(day_of_month: str, day_of_week: str, day: date) -> bool:
    last = calendar.monthrange(day.year, day.month)[1]
    weekday = day.isoweekday() % 7 + 1
    if day_of_month == "L":
        return day.day == last
    if day_of_month.endswith("W"):
        workdays = [n for n in range(1, last + 1) if day.replace(day=n).weekday() < 5]
        return day.day == min(workdays, key=lambda n: abs(n - int(day_of_month[:-1])))
    if nth_weekday := re.fullmatch(r"(\d)(?:L|#(\d))", day_of_week):
        in_week = (day.day + 6) // 7 == int(nth_weekday[2]) if nth_weekday[2] else day.day + 7 > last
        return in_week and weekday == int(nth_weekday[1])
    return matches_field(day_of_month, day.day, 1, 31) and matches_field(day_of_week, weekday, 1, 7)


def is_due(expression: str, local_time: datetime) -> bool:
    """Whether an `at`, `rate` or `cron` expression fires in the minute of `local_time`."""
    kind, _, body = expression.removesuffix(")").partition("(")
    if kind == "at":
        return body.startswith(local_time.strftime("%Y-%m-%dT%H:%M"))
    if kind == "rate":
        count, unit = body.split()
        return int(local_time.timestamp()) // 60 % (int(count) * UNIT_MINUTES[unit.removesuffix("s")]) == 0
    minute, hour, day_of_month, month, day_of_week, year = body.split()
    return (
        matches_field(minute, local_time.minute, 0, 59)
        and matches_field(hour, local_time.hour, 0, 23)
        and matches_field(replace_names_with_numbers(month, MONTHS), local_time.month, 1, 12)
        and matches_field(year, local_time.year, 1970, 2199)
        and matches_day(day_of_month, replace_names_with_numbers(day_of_week, WEEKDAYS), local_time.date())
    )


class Emulator:
    def __init__(self, endpoint: str, region: str) -> None:
        self.endpoint, self.region = endpoint.rstrip("/"), region
        self.opener = build_opener(ProxyHandler({}))

    def send_request(self, service: str, path: str, event: str | None = None) -> Any:
        """Sends a GET, or an asynchronous Lambda invocation if `event` is given. Returns the parsed response."""
        scope = f"Credential=test/20000101/{self.region}/{service}/aws4_request"
        headers = {"Authorization": f"AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0"}
        if event is not None:
            headers |= {"X-Amz-Invocation-Type": "Event", "Content-Type": "application/json"}
        request = Request(self.endpoint + path, None if event is None else event.encode(), headers)
        with self.opener.open(request, timeout=30) as response:
            return json.loads(response.read() or "null")

    def list_enabled_schedules(self) -> Iterator[dict[str, Any]]:
        query: dict[str, str] = {}
        while True:
            page = self.send_request("scheduler", f"/schedules?{urlencode(query)}")
            yield from (summary for summary in page["Schedules"] if summary["State"] == "ENABLED")
            if not page.get("NextToken"):
                return
            query["NextToken"] = page["NextToken"]

    def fire_if_due(self, summary: dict[str, Any], epoch_minute: int) -> None:
        schedule = self.send_request("scheduler", f"/schedules/{summary['Name']}?groupName={summary['GroupName']}")
        zone = ZoneInfo(schedule.get("ScheduleExpressionTimezone") or "UTC")
        target = schedule["Target"]
        if ":lambda:" in target["Arn"] and is_due(
            schedule["ScheduleExpression"], datetime.fromtimestamp(epoch_minute * 60, zone)
        ):
            path = f"/2015-03-31/functions/{quote(target['Arn'], safe='')}/invocations"
            self.send_request("lambda", path, target.get("Input") or "{}")

    def fire_due_schedules(self, epoch_minute: int) -> None:
        for summary in self.list_enabled_schedules():
            try:
                self.fire_if_due(summary, epoch_minute)
            except (OSError, ValueError, KeyError) as error:
                print(f"ticker: skipped {summary['Name']}: {error}", file=sys.stderr)


def main() -> None:
    endpoint = sys.argv[1] if len(sys.argv) > 1 else os.environ.get("AWS_ENDPOINT_URL", "http://127.0.0.1:4566")
    emulator = Emulator(endpoint, os.environ.get("AWS_REGION", "us-east-1"))
    minute = int(time.time()) // 60
    while True:
        minute += 1
        time.sleep(max(0, minute * 60 - time.time()))
        try:
            emulator.fire_due_schedules(minute)
        except OSError as error:
            print(f"ticker: cannot list the schedules at {endpoint}: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
