from tests.steps.support import load


def http(upstream, url="/", account=None, **settings):
    """Make a pipeline of one `http` step, whose account leads to `upstream`."""
    accounts = {"api": {"url": upstream.url, **(account or {})}}
    step = {"kind": "http", "account": "api", "url": url, **settings}
    return load({"call": step}, accounts=accounts, params={"base": upstream.url, "version": "/v1"})
