"""`Date` and the methods of dates, which also work on text that holds a date."""

from calendar import monthrange
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import partial
from math import nan
from time import time_ns
from typing import Any

from ultra_asgi.expressions.date_formats import find_zone, format_date, parse_date
from ultra_asgi.expressions.library.encodings import parse_json
from ultra_asgi.expressions.library.table import VARIES, Family
from ultra_asgi.expressions.limits import ExpressionError
from ultra_asgi.expressions.operators import ABSENT
from ultra_asgi.expressions.values import EPOCH, aware, plain, to_number, to_text

method = Family("Date")
function = Family("Making dates")
Change = Callable[[datetime, int], datetime]
_SAMPLE = "Date.parse('2024-01-31T08:05:09.25Z')"


def _utc(moment: datetime) -> datetime:
    return aware(moment).astimezone(UTC)


@function("Date.now", "Date.now()", VARIES)
def now() -> datetime:
    """Gives a date, which is a number of milliseconds in arithmetic."""
    return EPOCH + timedelta(milliseconds=time_ns() // 1_000_000)


@function("Date.parse LocalDateTime.parse", "Date.parse('31/01/2024', 'dd/MM/yyyy').getDate()", 31)
def parse(value: Any, pattern: str | None = None) -> Any:
    """Reads ISO 8601, common English forms or milliseconds. Gives NaN for what is no date."""
    value = plain(value)
    if pattern is not None or isinstance(value, str):
        return parse_date(to_text(value), pattern)
    try:
        return nan if value is None else EPOCH + timedelta(milliseconds=int(to_number(value)))
    except (OverflowError, ValueError):
        return nan


@function("LocalDate.parse", "LocalDate.parse('2024-01-31T08:00').toString()", "2024-01-31")
def parse_day(value: Any, pattern: str | None = None) -> Any:
    moment = parse(value, pattern)
    return moment.date() if isinstance(moment, datetime) else moment


@function("Date.UTC", "Date.UTC(2024, 0, 31).toString()", "2024-01-31T00:00:00.000Z")
def from_fields(
    year: int, month: int = 0, day: int = 1, hour: int = 0, minute: int = 0, second: int = 0, millisecond: int = 0
) -> datetime:
    """`month` counts from 0."""
    start = datetime(year + month // 12, month % 12 + 1, 1, tzinfo=UTC)
    return start + timedelta(day - 1, second, milliseconds=millisecond, minutes=minute, hours=hour)


@function("Date", "new Date()", VARIES)
def new_date(value: Any = ABSENT, *fields: int) -> Any:
    """Is `Date.now`, `Date.parse` or `Date.UTC`, by the number of arguments."""
    if value is ABSENT:
        return now()
    return from_fields(int(to_number(value)), *fields) if fields else parse(value)


def _format(default: str, moment: datetime, options: Any = None) -> str:
    """`options` has `format` and `timeZone`, as an object or as JSON."""
    if isinstance(options, str):
        options = parse_json(options) if options.lstrip().startswith("{") else {"locale": options}
    given = options if isinstance(options, Mapping) else {}
    if given.keys() - {"format", "timeZone", "locale"} or to_text(given.get("locale", "en"))[:2] != "en":
        raise ExpressionError("a date's options are format and timeZone, such as {format: 'dd MMM yyyy'}")
    local = aware(moment).astimezone(find_zone(to_text(given.get("timeZone", "UTC"))))
    return format_date(local, to_text(given.get("format", default)))


as_text = Family("Date", gives=str)
as_text.add("toISOString toJSON", f"{_SAMPLE}.toISOString()", "2024-01-31T08:05:09.250Z", lambda at: to_text(_utc(at)))
for _names, _pattern, _options, _text in [
    ("toLocaleDateString", "yyyy-MM-dd", "{format: 'd MMM yyyy'}", "31 Jan 2024"),
    ("toLocaleTimeString", "HH:mm:ss.SSS", "{timeZone: 'Asia/Tokyo'}", "17:05:09.250"),
    ("toLocaleDateTimeString toLocaleString", "yyyy-MM-dd'T'HH:mm:ss.SSS", "", "2024-01-31T08:05:09.250"),
    ("toUTCString", "EEE, dd MMM yyyy HH:mm:ss 'GMT'", "", "Wed, 31 Jan 2024 08:05:09 GMT"),
]:
    as_text.add(_names, f"{_SAMPLE}.{_names.split()[0]}({_options})", _text, partial(_format, _pattern))

getter = Family("Date", gives=int)
getter.add("getTime valueOf", f"{_SAMPLE}.getTime()", 1706688309250, lambda moment: to_number(moment))
getter.add("getTimezoneOffset", f"{_SAMPLE}.getTimezoneOffset()", 0, lambda moment: 0)


def _getter(field: str, result: int, read: Callable[[datetime], int]) -> None:
    getter.add(f"get{field} getUTC{field}", f"{_SAMPLE}.get{field}()", result, lambda moment: read(_utc(moment)))


_getter("FullYear", 2024, lambda moment: moment.year)
_getter("Month", 1, lambda moment: moment.month)
_getter("MonthFromZero", 0, lambda moment: moment.month - 1)
_getter("Date", 31, lambda moment: moment.day)
_getter("Day", 3, lambda moment: moment.isoweekday() % 7)
_getter("Hours", 8, lambda moment: moment.hour)
_getter("Minutes", 5, lambda moment: moment.minute)
_getter("Seconds", 9, lambda moment: moment.second)
_getter("Milliseconds", 250, lambda moment: moment.microsecond // 1000)


def _plus_months(moment: datetime, months: int) -> datetime:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))


def _change(change: Change, sign: int, moment: datetime, number: int) -> datetime:
    try:
        return change(_utc(moment), sign * number)
    except (OverflowError, ValueError):
        raise ExpressionError("there is no such date between the years 1 and 9999") from None


def _unit(unit: str, field: str, later: int, earlier: int, add: Change) -> None:
    """Enter a unit's `plus` and `minus`. Their examples show `field`, which is then `later` or `earlier`."""
    for verb, sign, result in (("plus", 1, later), ("minus", -1, earlier)):
        names = f"{verb}{unit} {verb}" if unit == "Millis" else f"{verb}{unit}"
        method.add(names, f"{_SAMPLE}.{verb}{unit}(1).get{field}()", result, partial(_change, add, sign))


_unit("Years", "FullYear", 2025, 2023, lambda moment, years: _plus_months(moment, 12 * years))
_unit("Months", "Date", 29, 31, _plus_months)
_unit("Weeks", "Date", 7, 24, lambda moment, weeks: moment + timedelta(weeks=weeks))
_unit("Days", "Date", 1, 30, lambda moment, days: moment + timedelta(days=days))
_unit("Hours", "Hours", 9, 7, lambda moment, hours: moment + timedelta(hours=hours))
_unit("Minutes", "Minutes", 6, 4, lambda moment, minutes: moment + timedelta(minutes=minutes))
_unit("Seconds", "Seconds", 10, 8, lambda moment, seconds: moment + timedelta(seconds=seconds))
_unit("Millis", "Milliseconds", 251, 249, lambda moment, millis: moment + timedelta(milliseconds=millis))


def _setter(name: str, field: str, change: Change) -> None:
    method.add(f"with{name}", f"{_SAMPLE}.with{name}(2).get{field}()", 2, partial(_change, change, 1))


_setter("Year", "FullYear", lambda moment, year: _plus_months(moment, 12 * (year - moment.year)))
_setter("MonthOfYear", "Month", lambda moment, month: _plus_months(moment, date(1, month, 1).month - moment.month))
_setter("DayOfYear", "Date", lambda moment, day: moment.replace(month=1, day=1) + timedelta(day - 1))
_setter("DayOfMonth", "Date", lambda moment, day: moment.replace(day=day))
_setter("DayOfWeek", "Day", lambda moment, day: moment + timedelta(day - moment.isoweekday()))
_setter("HourOfDay", "Hours", lambda moment, hour: moment.replace(hour=hour))
_setter("MinuteOfHour", "Minutes", lambda moment, minute: moment.replace(minute=minute))
_setter("SecondOfMinute", "Seconds", lambda moment, second: moment.replace(second=second))
_setter("MillisOfSecond", "Milliseconds", lambda moment, millis: moment.replace(microsecond=millis * 1000))
