"""Check an `http` step as its pipeline loads. httpx is imported only then."""

import re
from functools import partial

from ultra_asgi.errors import DefinitionError
from ultra_asgi.settings.conversion import unknown_params
from ultra_asgi.steps.contract import Action, Setup, step
from ultra_asgi.steps.facts import meaning_of_result
from ultra_asgi.steps.web.settings import HttpAccount, HttpSettings
from ultra_asgi.steps.web.urls import UrlTemplate, url_expression


@step("http")
class Http(HttpSettings):
    """Call a URL over pooled connections, and give `{status, content}`. A status outside 2xx is a failure.

    ```yaml
    user:
      kind: http
      url: https://api.example.com/users/${$id}
      query:
        lang: $language
      timeout: 0.5
    ```
    """

    def build(self, setup: Setup) -> Action:
        from ultra_asgi.connectors.http.pool import open_pool
        from ultra_asgi.steps.web.requests import Requests
        from ultra_asgi.steps.web.runner import Runner

        account = setup.account(self.account, HttpAccount) if self.account else HttpAccount()
        account = account or HttpAccount(url="http://unknown")  # Reported; the other settings can still be checked.
        self._check(account, setup)
        method = (self.method or ("GET" if self.body is None else "POST")).upper()
        template = self._template(account, setup)
        try:
            requests = Requests(self, account, template, method)
        except ValueError as error:
            raise DefinitionError(f'the account "{self.account}" cannot be used: {error}') from None
        ca_file = str(setup.folder / account.ca_file) if account.ca_file else None
        # Each step has a pool of its own, so that a slow service cannot use up another's connections.
        runner = Runner(self, requests, setup.resource(partial(open_pool, self.max_connections, ca_file)))
        return Action(
            partial(runner.pages, self.paging) if self.paging else runner.binary if self.binary else runner.one,
            shape="batches" if self.paging else "one",
            mode="async",
            second="params",
            gives="binary" if self.binary else "document",
            writes=method not in ("GET", "HEAD"),
            mutates=False,
            shares="params" if self.paging or self.into else "nothing",
            means=meaning_of_result(self.into, "data" if self.paging and self.paging.items else "reply"),
            span_kind="CLIENT",
            host_params=template.host_params(setup.params),
        )

    def _check(self, account: HttpAccount, setup: Setup) -> None:
        if self.binary and (self.paging or self.into):
            setup.mistake("`binary` gives one body as it is; leave out `paging` and `into`", "binary")
        if account.url and not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", account.url, re.IGNORECASE):
            setup.mistake("the account's `url` must begin with http:// or https://; a query goes in `query`", "account")
        if account.ca_file and not (setup.folder / account.ca_file).is_file():
            setup.mistake(f'the account\'s `ca_file` "{account.ca_file}" does not exist', "account")
        for index, host in enumerate(self.hosts):
            if not re.fullmatch(r"[\w.:\[\]-]+", host):
                setup.mistake("expected a host alone, such as cdn.example.com or 127.0.0.1:8080", "hosts", index)

    def _template(self, account: HttpAccount, setup: Setup) -> UrlTemplate:
        try:
            if self.url is None:
                if not account.url:
                    raise DefinitionError('"url" is missing; add it, or name an `account` that has one')
                return UrlTemplate([], account.url)
            expression = url_expression(self.url)
            if unknown := unknown_params(expression, setup.params):
                raise DefinitionError(*unknown)
            template = UrlTemplate(expression.parts(), account.url, has_hosts=bool(self.hosts))
            template.check()
        except DefinitionError as error:
            for mistake in error.mistakes:
                setup.mistake(mistake.message, "url")
            return UrlTemplate([], account.url)
        return template
