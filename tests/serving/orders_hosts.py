"""The example's orders API in each kind of host. The variable `API` names its folder."""

import os

from fastapi import FastAPI
from flask import Flask

from ultra_asgi import mount_folder


def in_fastapi():
    return mount_folder(FastAPI(), os.environ["API"])


def in_flask():
    return mount_folder(Flask(__name__), os.environ["API"]).wsgi
