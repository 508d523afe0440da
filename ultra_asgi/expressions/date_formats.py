"""Read and write dates, in ISO 8601 or by patterns such as `yyyy-MM-dd'T'HH:mm`. Names are English; the zone is UTC."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from math import nan

from ultra_asgi.expressions.limits import MAX_PATTERN, ExpressionError, check_length
from ultra_asgi.expressions.values import aware

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_OFFSET = re.compile(r"(?:GMT|UTC)?([+-])([01]?[0-9]|2[0-3]):?([0-5][0-9])?")
_PIECE = re.compile(r"'((?:[^']|'')*)'|(([A-Za-z])\3*)|(.)", re.DOTALL)
_NUMBERS: dict[str, Callable[[datetime], int]] = {
    "y": lambda moment: moment.year,
    "Y": lambda moment: moment.year,
    "x": lambda moment: moment.isocalendar().year,
    "M": lambda moment: moment.month,
    "w": lambda moment: moment.isocalendar().week,
    "D": lambda moment: moment.timetuple().tm_yday,
    "d": lambda moment: moment.day,
    "e": lambda moment: moment.isoweekday(),
    "u": lambda moment: moment.isoweekday(),
    "H": lambda moment: moment.hour,
    "k": lambda moment: moment.hour or 24,
    "K": lambda moment: moment.hour % 12,
    "h": lambda moment: moment.hour % 12 or 12,
    "m": lambda moment: moment.minute,
    "s": lambda moment: moment.second,
}
_COMMON_PATTERNS = [
    f"{day}{clock}"
    for day in ("EEE, d MMM yyyy", "d MMM yyyy", "MMM d, yyyy", "MMM d yyyy", "M/d/yyyy", "yyyy/M/d", "yyyy-M-d")
    for clock in ("", " H:mm:ss z", " H:mm:ss", " H:mm")
] + ["yyyy-MM", "yyyy", "yyyy-MM-dd'T'HH:mm:ss.SSS z"]


def find_zone(name: str) -> tzinfo:
    if name in ("Z", "UTC", "GMT"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    from zoneinfo import ZoneInfo

    # Abbreviations that patterns of this kind commonly use.
    regions = {"PST": "America/Los_Angeles", "CST": "America/Chicago", "IST": "Asia/Kolkata", "JST": "Asia/Tokyo"}
    try:
        return ZoneInfo(regions.get(name, name))
    except (LookupError, ValueError, OSError):
        raise ExpressionError('the time zone is unknown; use a name such as "Europe/Paris", or "+02:00"') from None


@lru_cache(256)
def _pieces(pattern: str) -> list[tuple[str, str]]:
    """Split a pattern into (letters, literal text), one of which is empty."""
    check_length(len(pattern), MAX_PATTERN)
    pieces = []
    for quoted, letters, letter, other in _PIECE.findall(pattern):
        if letter and letter not in _NUMBERS and letter not in "SEaZXz":
            raise ExpressionError(f"a date pattern has no letter {letter}; put plain text in single quotes")
        pieces.append((letters, "" if letters else other or quoted.replace("''", "'") or "'"))
    return pieces


def format_date(moment: datetime, pattern: str) -> str:
    return "".join([literal or _field(moment, letters[0], len(letters)) for letters, literal in _pieces(pattern)])


def _field(moment: datetime, letter: str, width: int) -> str:
    if letter == "E" or (letter == "M" and width > 2):
        name = _DAYS[moment.weekday()] if letter == "E" else _MONTHS[moment.month - 1]
        return name if width > 3 else name[:3]
    if letter in _NUMBERS:
        number = _NUMBERS[letter](moment)
        return str(number % 100 if letter in "yYx" and width == 2 else number).zfill(width)
    if letter == "S":
        return f"{moment.microsecond:06}".ljust(width, "0")[:width]
    if letter == "a":
        return "AM" if moment.hour < 12 else "PM"
    if letter == "z":
        return moment.tzname() or ""
    offset = moment.strftime("%z")
    if letter == "X" and offset == "+0000":
        return "Z"
    return f"{offset[:3]}:{offset[3:]}" if width > (2 if letter == "X" else 1) else offset


def parse_date(text: str, pattern: str | None = None) -> datetime | float:
    """Give the date, or NaN where the text is none."""
    text = text.strip()
    if pattern is None:
        try:
            return aware(datetime.fromisoformat(text)).astimezone(UTC)
        except (ValueError, OverflowError):
            pass
    for each in _COMMON_PATTERNS if pattern is None else [pattern]:
        if found := _reader(each).fullmatch(text):
            fields = zip((letters for letters, _ in _pieces(each) if letters), found.groups(), strict=True)
            try:
                return _assemble({letters[0]: value for letters, value in fields}).astimezone(UTC)
            except (ValueError, OverflowError, ExpressionError):
                break
    return nan


@lru_cache(256)
def _reader(pattern: str) -> re.Pattern[str]:
    pieces, parts = _pieces(pattern), []
    for (letters, literal), (following, _) in zip(pieces, [*pieces[1:], ("", "")], strict=False):
        if literal:
            parts.append(re.escape(literal))
        elif letters[0] in "Ea" or letters.startswith("MMM"):
            parts.append("([A-Za-z]++)")
        elif letters[0] in "ZXz":
            parts.append(r"([A-Za-z_/]*+(?:[+-][0-9:]++)?+)")
        else:
            is_packed = following[:1] in (*_NUMBERS, "S") and not following.startswith("MMM")
            digits = len(letters) if is_packed or letters == "yyyy" else "1,9"
            parts.append(f"([0-9]{{{digits}}}+)")
    return re.compile("".join(parts))


def _assemble(fields: dict[str, str]) -> datetime:
    def first(letters: str, default: str) -> str:
        return next((fields[letter] for letter in letters if letter in fields), default)

    year, month, hour = first("yYx", "1970"), first("M", "1"), int(first("HkKh", "0"))
    if "h" in fields or "K" in fields:
        hour = hour % 12 + 12 * ["AM", "PM"].index(first("a", "AM").upper()) if hour <= 12 else -1
    century = 2000 if int(year) < 69 else 1900
    moment = datetime(
        int(year) + (century if len(year) == 2 else 0),
        int(month) if month.isdigit() else [name[: max(3, len(month))] for name in _MONTHS].index(month.title()) + 1,
        int(first("d", "1")),
        0 if hour == 24 and "k" in fields else hour,
        int(first("m", "0")),
        int(first("s", "0")),
        int(first("S", "0").ljust(6, "0")[:6]),
        _written_zone(first("ZXz", "Z")),
    )
    return moment + timedelta(days=int(first("D", "1")) - 1)


def _written_zone(name: str) -> tzinfo:
    """Find the zone that a date's text names. There an abbreviation is one offset, whatever the season."""
    hours = {"EDT": 4, "EST": 5, "CDT": 5, "CST": 6, "MDT": 6, "MST": 7, "PDT": 7, "PST": 8}.get(name)
    return find_zone(name) if hours is None else timezone(timedelta(hours=-hours))
