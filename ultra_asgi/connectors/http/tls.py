"""Which servers are trusted, and which certificate is shown to them."""

import os
import ssl
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ultra_asgi.connectors.http.account import HttpAccount


class Contexts(NamedTuple):
    """`None` stands for `usual_context()`, which is slow to make and may never be needed."""

    own: ssl.SSLContext | None = None
    """For the account's host. Only this one has the client certificate."""
    others: ssl.SSLContext | None = None


@cache
def usual_context() -> ssl.SSLContext:
    return _trusting(None)


def contexts_of(account: HttpAccount, folder: Path) -> Contexts:
    """Read the account's files, or raise a `ValueError` that names the setting."""
    if account.key_file and not account.cert_file:
        raise ValueError("its `key_file` needs a `cert_file`")
    files = {name: getattr(account, name) for name in ("ca_file", "cert_file", "key_file")}
    for name, file in files.items():
        if file and not (folder / file).is_file():
            raise ValueError(f'its `{name}` "{file}" does not exist')
    ca_file = folder / account.ca_file if account.ca_file else None
    try:
        others = _trusting(ca_file) if ca_file else None
    except OSError as error:
        raise ValueError(f"its `ca_file` holds no certificate in PEM: {error}") from None
    if not account.cert_file:
        return Contexts(others, others)
    own = _trusting(ca_file)
    key_file = folder / account.key_file if account.key_file else None
    try:
        own.load_cert_chain(folder / account.cert_file, key_file, account.key_password)
    except OSError as error:
        raise ValueError(f"its `cert_file`, `key_file` and `key_password` do not fit together: {error}") from None
    return Contexts(own, others)


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    if ca_file:
        return ssl.create_default_context(cafile=ca_file)
    if file := os.environ.get("SSL_CERT_FILE"):
        return ssl.create_default_context(cafile=file)
    if folder := os.environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context(capath=folder)
    import certifi

    return ssl.create_default_context(cafile=certifi.where())
