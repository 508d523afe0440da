from tests.preview.support import ran
from ultra_asgi import Pipeline


async def test_a_listing_is_never_served_from_the_cache(preview, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    (inbox / "a.csv").touch()
    pipeline = Pipeline({"files": {"kind": "file_lister", "root": str(inbox)}})
    for _ in range(2):
        assert "files" in ran(await preview.run(pipeline, {}))
