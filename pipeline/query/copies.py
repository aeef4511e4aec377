"""Finds the copies of a job's partitions in its workers' folders, and opens one of each."""

import logging
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import msgspec
from pyroaring import BitMap64

import fifokv
from fifokv.errors import explained, unknown_version
from pipeline.query.fields import Layout
from pipeline.query.index import index_name, is_whole
from pipeline.query.view import VERSION, View, view_path

log = logging.getLogger(__name__)


class Copy(NamedTuple):
    partition: int
    table: fifokv.Table
    entries: fifokv.Table | None  # its index, if that is whole
    first_offset: int
    skipped: BitMap64


def open_copies(folder: Path, cleanup: ExitStack) -> tuple[Layout, list[Copy]]:
    with explained(folder):
        candidates = _views(folder)
    chosen = {number: _best(views) for number, views in candidates.items()}
    newest = max((view for _, view in chosen.values()), key=lambda view: view.written_ms)
    stores: dict[Path, fifokv.Store] = {}
    copies = []
    for number, (worker, view) in sorted(chosen.items()):
        if worker not in stores:
            stores[worker] = cleanup.enter_context(fifokv.open(worker / "features", read_only=True))
        if number < newest.partitions and str(number) in stores[worker].table_names():
            copies.append(_open(stores[worker], number, view, newest.layout))
    if len(copies) < newest.partitions:
        held = f"{len(copies)} of the job's {newest.partitions} partitions"
        log.warning("%s holds %s. Ask the other machines for the rest.", folder, held)
    return newest.layout, copies


def _views(folder: Path) -> dict[int, list[tuple[Path, View]]]:
    """By partition, with the folders of their workers."""
    workers = [each for each in (folder, *folder.glob("*/")) if (each / "features/store.json").exists()]
    if not workers:
        raise fifokv.Error(f"There is no store at {folder}. Name a store's folder, or a job file.")
    views = defaultdict(list)
    for worker in workers:
        for path in view_path(worker, 0).parent.glob("*.json"):
            if path.stem.isdecimal() and (view := _read(path)):
                views[int(path.stem)].append((worker, view))
    if not views:
        raise fifokv.Error(f"{folder} has no partition that is ready for queries. Run the job first.")
    return views


def _read(path: Path) -> View | None:
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=dict).get("version")) != VERSION:
            raise unknown_version(path, version, VERSION)
        return msgspec.json.decode(data, type=View)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        log.warning("%s is cut short, as by a power cut. The job writes it again when it runs.", path)
        return None


def _best(views: list[tuple[Path, View]]) -> tuple[Path, View]:
    """The last owner's copy if it is here, and otherwise the one that has come furthest."""
    origin = max((view for _, view in views), key=lambda view: view.time_ms).origin
    current = [(worker, view) for worker, view in views if view.origin == origin]
    claim = max(view.claim for _, view in current)
    return max(current, key=lambda pair: (pair[1].is_owner and pair[1].claim == claim, pair[1].whole_offset))


def _open(store: fifokv.Store, number: int, view: View, layout: Layout) -> Copy:
    if not view.is_owner and view.whole_offset < view.offsets[1]:
        log.warning("The copy of partition %d is still catching up, so it may lack requests.", number)
    table, index = store.table(str(number)), None
    if index_name(number) in store.table_names() and is_whole(store.table(index_name(number)), layout):
        index = store.table(index_name(number))
    for each in filter(None, (table, index)):
        each.set_clock(view.horizon_ms + round(each.ttl.total_seconds() * 1000))
    return Copy(number, table, index, view.offsets[0], BitMap64.deserialize(view.skipped))
