"""Translate one snap by its class. One that has no equal here becomes a step of a kind to supply."""

from collections.abc import Callable

from ultra_asgi.definition.importers.snaplogic import children, documents, files, generator, streams, web
from ultra_asgi.definition.importers.snaplogic.export import Export, Snap
from ultra_asgi.definition.importers.snaplogic.parts import Parts, Untranslatable, step
from ultra_asgi.definition.importers.snaplogic.properties import with_positions
from ultra_asgi.definition.importers.snaplogic.settings import Settings, plain
from ultra_asgi.errors import DefinitionError


def _only_links(settings: Settings) -> Parts:
    """Connections fan out and meet by themselves."""
    return Parts({})


CLASSES: dict[str, Callable[[Settings], Parts]] = {
    "apisuite-httpclient": web.http_client,
    "binary-simpleread": files.file_reader,
    "binary-unzip": files.unzip,
    "binary-write": files.file_writer,
    "flow-copy": _only_links,
    "flow-exit": streams.exit_,
    "flow-filter": documents.filter_,
    "flow-head": streams.head_or_tail,
    "flow-pipeexec": children.pipeline_execute,
    "flow-router": documents.router,
    "flow-tail": streams.head_or_tail,
    "flow-union": _only_links,
    "rest-get": web.rest_get,
    "transform-aggregate": streams.aggregate,
    "transform-binarytodocument": files.binary_to_document,
    "transform-conditional": documents.conditional,
    "transform-csvformatter": files.csv_formatter,
    "transform-csvparser": files.csv_parser,
    "transform-datatransform": documents.mapper,
    "transform-documenttobinary": files.document_to_binary,
    "transform-jsonformatter": files.json_formatter,
    "transform-jsongenerator": generator.json_generator,
    "transform-jsonparser": files.json_parser,
    "transform-jsonsplitter": documents.splitter,
    "transform-multijoin": streams.join,
    "transform-sequence": streams.sequence,
    "transform-sort": streams.sort,
}


def translate_snap(export: Export, snap: Snap) -> Parts:
    reason = ""
    if translate := CLASSES.get(snap.short_class):
        settings = Settings(export, snap)
        try:
            parts = with_positions(translate(settings), settings.expressions)
            settings.check_all_taken()
        except (Untranslatable, DefinitionError, OSError, ValueError) as error:  # The last two: an impossible path.
            reason = f" is not translated: {error}"
        else:
            return parts
    own = step(snap.class_id, description=f'The snap "{snap.label}"{reason}')
    return Parts({"": own | {"settings": plain(snap.settings)}})
