"""The names that the SnapLogic importer takes from here."""

from ultra_asgi.connectors.http.urls import UrlTemplate, url_expression

__all__ = ["UrlTemplate", "url_expression"]
