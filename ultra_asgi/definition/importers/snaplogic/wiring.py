"""Name the snaps' steps, and connect them as their views are linked."""

import re
from collections import Counter
from typing import Any, NamedTuple

from ultra_asgi.definition.importers.snaplogic.classes import translate_snap
from ultra_asgi.definition.importers.snaplogic.export import Export, Snap, is_error_view
from ultra_asgi.definition.importers.snaplogic.parts import Parts, Step, pass_on, step
from ultra_asgi.definition.importers.translation import given, route_targets

_GIVE_STREAMS = ("split", "csv_parser", "json_parser", "zip_reader", "sort", "head", "tail", "sequence", "join")
_TAKE_BINARY = ("csv_parser", "json_parser", "zip_reader", "to_document", "file_writer")
_ERROR_FIELDS = {"$reason": "$error", "$resolution": "''", "$stacktrace": "''"}


class Outlet(NamedTuple):
    step: str
    route: str = "success"
    is_alone: bool = False
    """Whether what leaves here is a document of a stream that no other branch gets."""


class Wiring:
    def __init__(self, export: Export) -> None:
        self._export = export
        self.steps: dict[str, Step] = {}
        self.accounts: dict[str, Any] = {}
        self.snap_of: dict[str, str] = {}
        self._routes: dict[str, dict[str, list[str]]] = {}
        self._joins: dict[str, list[str]] = {}
        self._tolerant: set[str] = set()
        self._views: dict[tuple[str, str], list[Outlet]] = {}
        self._outputs: list[tuple[Snap, str, list[Outlet]]] = []
        self._unread: list[Outlet] = []
        self._names: Counter[str] = Counter()
        # With several open inputs none is the pipeline's, and each starts by itself.
        self._has_one_input = sum(len(snap.open_inputs) for snap in export.snaps.values()) == 1
        self._require_params()
        for snap in export.snaps.values():
            self._place(snap)
        self._end_branches()

    @property
    def connections(self) -> list[dict[str, Any]]:
        connections = []
        for name in self.steps:
            if name in self._joins:
                connections.append({"from": self._joins[name], "to": name})
            routes = self._routes.get(name, {})
            flags = given(keep_original="error" in routes, **{"continue": name in self._tolerant})
            if routes or flags:
                connections.append({"from": name, **given(to=route_targets(routes)), **flags})
        return connections

    def _add(self, snap: Snap | None, suffix: str, own: Step, inlets: list[Outlet]) -> list[Outlet]:
        label = (snap.label or snap.short_class.partition("-")[2]) if snap else ""
        label = label.replace("<", " below ").replace(">", " above ")
        name = base = "_".join(re.findall(r"[^\W_]+", f"{label[:60]} {suffix}".lower())) or "step"
        while name in self.steps:
            self._names[base] += 1
            name = f"{base}_{self._names[base] + 1}"
        self.steps[name] = own
        if snap:
            self.snap_of[name] = snap.id
        for inlet in inlets:
            self._routes.setdefault(inlet.step, {}).setdefault(inlet.route, []).append(name)
        gives_stream = own["kind"] in _GIVE_STREAMS or (own["kind"] == "generate" and "document" not in own)
        return [Outlet(name, is_alone=gives_stream or (len(inlets) == 1 and inlets[0].is_alone))]

    def _chain(self, snap: Snap, parts: Parts, outlets: list[Outlet]) -> list[Outlet]:
        for suffix, own in parts.steps.items():
            outlets = self._add(snap, suffix, own, outlets)
        return outlets

    def _require_params(self) -> None:
        for name, param in self._export.params.items():
            if param.required and name.isidentifier():
                message = f"'the param {name} is required'"
                guard = step("fail", source=True, when=f"!_{name}", status=400, message=message)
                self._unread += self._add(None, f"require {name}", guard, [])

    def _place(self, snap: Snap) -> None:
        parts = translate_snap(self._export, snap)
        self.accounts |= parts.accounts
        known = len(self.steps)
        arrivals = {view: self._arrivals(snap, view, parts) for view in snap.inputs}
        if parts.joins:
            outlets = self._join(snap, parts, arrivals)
        else:
            outlets = self._distinct(snap, [outlet for each in arrivals.values() for outlet in each])
            outlets = self._isolated(snap, parts, outlets or (self._nothing(snap) if snap.links_in else []))
        first_own = len(self.steps)
        outlets = self._chain(snap, parts if parts.steps or outlets else Parts({"": pass_on()}), outlets)
        added = list(self.steps)[known:]
        if not snap.links_in and not (snap.inputs and self._has_one_input) and not parts.joins:
            self._start(added[0])
        self._fill_views(snap, parts, outlets)
        self._route_errors(snap, parts, added if parts.joins else added[first_own - known :])

    def _arrivals(self, snap: Snap, view: str, parts: Parts) -> list[Outlet]:
        if view not in snap.open_inputs:
            links = [link for link in snap.links_in if link.dst_view_id == view]
            return [outlet for link in links for outlet in self._views.get((link.src_id, link.src_view_id), ())]
        if self._has_one_input and (snap.links_in or parts.joins):
            return self._add(snap, "input", pass_on(), [])
        return []

    def _nothing(self, snap: Snap) -> list[Outlet]:
        """Stand for a view that no document can reach, such as a router's that no route names."""
        return self._add(snap, "nothing", {"kind": "generate", "source": True, "documents": []}, [])

    def _start(self, name: str) -> None:
        own = self.steps[name]
        if own["kind"] != "file_reader":
            self.steps[name] = {"kind": own["kind"], "source": True, **own}

    def _distinct(self, snap: Snap, outlets: list[Outlet]) -> list[Outlet]:
        """A route names each target once, so a copy that meets its original needs a step of its own."""
        distinct: dict[tuple[str, str], Outlet] = {}
        for outlet in outlets:
            if outlet[:2] in distinct:
                [outlet] = self._add(snap, "copy", pass_on(), [outlet])
            distinct[outlet.step, outlet.route] = outlet
        return list(distinct.values())

    def _isolated(self, snap: Snap, parts: Parts, outlets: list[Outlet]) -> list[Outlet]:
        """`continue` acts on a stream's document, and cancels the other branches that have it. So give it its own."""
        if snap.error_behavior not in ("continue", "ignore") or not parts.steps or snap.takes_binary:
            return outlets
        first = next(iter(parts.steps.values()))
        ends_stream = first.get("whole_run") or first["kind"].endswith("_formatter")
        if ends_stream or first["kind"] in _TAKE_BINARY or (len(outlets) == 1 and outlets[0].is_alone):
            return outlets
        note = "A stream of one, so that a failure costs only this document."
        return self._add(snap, "each", step("generate", description=note, expression=["$"]), outlets)

    def _join(self, snap: Snap, parts: Parts, arrivals: dict[str, list[Outlet]]) -> list[Outlet]:
        left: list[Outlet] = []
        for view, before, joiner in parts.joins:
            side = self._chain(snap, before, self._distinct(snap, arrivals[view]) or self._nothing(snap))
            if len(side) > 1 or side[0].route != "success" or [each.step for each in left] == [side[0].step]:
                side = self._add(snap, str(snap.inputs[view].label or view), pass_on(), side)
            if left:
                sources = [left[0].step, side[0].step]
                side = self._chain(snap, joiner, [])
                self._joins[side[0].step] = sources
            left = side
        return left

    def _fill_views(self, snap: Snap, parts: Parts, outlets: list[Outlet]) -> None:
        views = list(snap.outputs)
        if "settings" in parts.steps.get("", {}):  # A supplied step has one output: the first that is linked.
            views = sorted(views, key=snap.open_outputs.__contains__)[:1]
        is_branching = len(snap.outputs) > 1 and not parts.steps.get("", {}).get("first_match")
        outlets = [outlet._replace(is_alone=outlet.is_alone and not is_branching) for outlet in outlets]
        for view in views:
            routes = [outlets[0]._replace(route=route) for route, to in parts.routes.items() if to == view]
            routes = routes and self._chain(snap, Parts(parts.after_routes), routes)
            self._lead(snap, view, routes if parts.routes else outlets)
        for link in snap.links_out:
            if link.src_view_id not in views and not is_error_view(link.src_view_id):
                message = f'"{snap.label}" has several linked output views, but a supplied step has only one'
                self._export.original.report(message, "snap_map", snap.id)
        if not snap.outputs and snap.short_class in ("binary-write", "flow-pipeexec", "flow-exit"):
            self._unread += [outlet for outlet in outlets if self.steps[outlet.step]["kind"] != "fail"]

    def _lead(self, snap: Snap, view: str, outlets: list[Outlet]) -> None:
        self._views[snap.id, view] = outlets
        targets = [link.dst_id for link in snap.links_out if link.src_view_id == view]
        if not targets:
            self._outputs.append((snap, view, outlets))
        elif self._export.snaps.keys().isdisjoint(targets):
            self._unread += outlets

    def _route_errors(self, snap: Snap, parts: Parts, names: list[str]) -> None:
        if snap.error_behavior not in ("continue", "ignore") or not names:
            return
        self._tolerant.update(names)
        if snap.error_behavior == "continue":
            drop = ["$type", "$step", *(f"$original.{each[1:]}" for each in parts.scratch)]
            fields = step("mapper", pass_through=True, map=_ERROR_FIELDS | parts.error_fields, drop=drop)
            outlets = self._add(snap, "error", fields, [Outlet(name, "error") for name in names])
            linked = [link.src_view_id for link in snap.links_out if is_error_view(link.src_view_id)]
            self._lead(snap, linked[0] if linked else "error0", outlets)

    def _end_branches(self) -> None:
        """What leaves a step that leads nowhere is an output. So an open view needs such a step, and no other has."""
        joined = {name for sources in self._joins.values() for name in sources}
        uses = Counter(outlet.step for _, _, outlets in self._outputs for outlet in outlets)
        uses.update(outlet.step for outlet in self._unread)
        for snap, view, outlets in self._outputs:
            busy = [
                outlet
                for outlet in outlets
                if outlet.route != "success"
                or uses[outlet.step] > 1
                or outlet.step in joined
                or "success" in self._routes.get(outlet.step, ())
            ]
            if busy:
                self._add(snap, str(snap.outputs[view].label or view) if view in snap.outputs else "", pass_on(), busy)
        if self._unread or not self.steps:
            self._add(None, "done", step("discard"), list({each[:2]: each for each in self._unread}.values()))
