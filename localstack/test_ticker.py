"""Run with `python3 -m unittest discover localstack`."""

import unittest
from datetime import datetime, timedelta, timezone

from ticker import is_due


def list_fire_times(expression, start, step, count):
    first = datetime.fromisoformat(start).replace(tzinfo=timezone.utc)
    return [local_time for local_time in (first + step * n for n in range(count)) if is_due(expression, local_time)]


class Expressions(unittest.TestCase):
    def test_days_of_may_2027(self):
        # The 1st is a Saturday.
        for fields, expected_days in {
            "L * ? *": [31],
            "1W * ? *": [3],
            "15W * ? *": [14],
            "16W * ? *": [17],
            "? * 6L *": [28],
            "? * 3#2 *": [11],
            "? MAY SAT-SUN 2027": [1, 2, 8, 9, 15, 16, 22, 23, 29, 30],
            "1,10-12 5 ? *": [1, 10, 11, 12],
            "* 6 ? *": [],
            "* * ? 2028-2030": [],
        }.items():
            with self.subTest(fields):
                fire_times = list_fire_times(f"cron(30 2 {fields})", "2027-05-01T02:30", timedelta(days=1), 31)
                self.assertEqual([local_time.day for local_time in fire_times], expected_days)

    def test_minutes_of_an_hour(self):
        for expression, minutes in {
            "cron(* * * * ? *)": list(range(60)),
            "cron(5/20 * * * ? *)": [5, 25, 45],
            "cron(58-1 9 * * ? *)": [0, 1, 58, 59],
            "cron(0 10 * * ? *)": [],
            "at(2027-05-01T09:07:00)": [7],
            "rate(1 minute)": list(range(60)),
            "rate(30 minutes)": [0, 30],
        }.items():
            with self.subTest(expression):
                fire_times = list_fire_times(expression, "2027-05-01T09:00", timedelta(minutes=1), 60)
                self.assertEqual([local_time.minute for local_time in fire_times], minutes)
