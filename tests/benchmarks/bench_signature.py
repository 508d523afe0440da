"""The `verify_signature` step at two sizes, beside the same work written by hand."""

import hmac

from tests.benchmarks.harness import Row, race
from tests.steps.support import load


def rows():
    pipeline = load({"verify": {"kind": "verify_signature", "header": "x-signature", "secrets": "a-shared-secret"}})
    for kilobytes in (10, 100):
        body = bytes(kilobytes * 1000)
        request = {"x-signature": hmac.digest(b"a-shared-secret", body, "sha256").hex(), "content": body}

        async def ours(count, request=request):
            for _ in range(count):
                assert await pipeline.run(request)

        def by_hand(count, request=request):
            for _ in range(count):
                digest = hmac.new(b"a-shared-secret", request["content"], "sha256").hexdigest()
                assert hmac.compare_digest(digest, request["x-signature"])

        times = race({"ours": ours, "hmac": by_hand}, 500, rounds=5)
        yield Row(f"verify_signature, {kilobytes} kB", times["ours"], "hmac", times["hmac"])
