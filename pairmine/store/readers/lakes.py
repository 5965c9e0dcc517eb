"""Delta and Iceberg tables. Their folders keep old files too, so the log says which to read."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow.parquet as pq

from pairmine.errors import PairmineError, listing
from pairmine.store.readers import Source
from pairmine.store.tables import open_text, reading

Record = dict[str, Any]
DELETED = 2  # the status of an entry in an Iceberg manifest


def lake_sources(path: Path) -> list[Source] | None:
    """The files of the table's newest version, if `path` is such a table."""
    if (path / ".hoodie").is_dir():
        raise PairmineError(f"{path} is a Hudi table, which is not read. Export it as Parquet.")
    if (path / "_delta_log").is_dir():
        read = _delta
    elif path.name.endswith(".metadata.json") or any(path.glob("metadata/*.metadata.json")):
        read = _iceberg
    else:
        return None
    with reading(path):
        try:
            sources = read(path)
        except KeyError as error:
            raise ValueError(f"its log lacks the field {error}") from error
        if not sources:
            raise PairmineError("the table's newest version has no rows. Check the path.")
    return sources


def _delta(path: Path) -> list[Source]:
    live: dict[str, Record] = {}
    described: Record = {}
    for actions in _delta_versions(path / "_delta_log"):
        for action in actions:
            live.pop(unquote((action.get("remove") or {}).get("path", "")), None)
            described = action.get("metaData") or described
        live |= {unquote(add["path"]): add for action in actions if (add := action.get("add"))}
    if any(add.get("deletionVector") for add in live.values()):
        raise PairmineError(
            "it marks deleted rows with deletion vectors, which are not read. Rewrite its files "
            "with REORG TABLE ... APPLY (PURGE), or export it as Parquet."
        )
    # With column mapping, files know a column by another name than users do.
    names = {
        physical: field["name"]
        for field in json.loads(described.get("schemaString", "{}")).get("fields", [])
        if (physical := field.get("metadata", {}).get("delta.columnMapping.physicalName"))
    }
    return [
        Source(
            path / name.removeprefix("file:"),
            {names.get(k, k): v for k, v in dict(add.get("partitionValues") or {}).items()},
            names,
            ordered=False,
        )
        for name, add in sorted(live.items())
    ]


def _delta_versions(log: Path) -> Iterator[list[Record]]:
    """The actions of the newest whole checkpoint, then those of each later commit."""
    commits, checkpoints = {}, defaultdict(list)
    for file in log.iterdir():
        if re.fullmatch(r"\d+\.json", file.name):
            commits[int(file.stem)] = file
        elif m := re.fullmatch(
            r"(\d+)\.checkpoint(\.\d+\.(\d+)|\.[\w-]+)?\.(parquet|json)", file.name
        ):
            checkpoints[int(m[1]), int(m[3] or 1)].append(file)
    whole = (key for key, files in checkpoints.items() if len(files) >= key[1])
    start, parts = max(whole, default=(-1, 0))
    actions = [action for file in checkpoints[start, parts][:parts] for action in _actions(file)]
    sidecars = [Path(side["path"]).name for a in actions if (side := a.get("sidecar"))]
    yield actions + [action for name in sidecars for action in _actions(log / "_sidecars" / name)]
    for version in range(start + 1, max(commits, default=start) + 1):
        if version not in commits:
            raise PairmineError(f"its log lacks version {version}. Copy all of _delta_log.")
        yield _actions(commits[version])


def _actions(file: Path) -> list[Record]:
    if file.suffix == ".parquet":
        return pq.read_table(file, partitioning=None).to_pylist()
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def _iceberg(path: Path) -> list[Source]:
    newest = _newest_metadata(path / "metadata") if path.is_dir() else path
    with open_text(newest) as file:
        table = json.load(file)

    def here(address: str) -> Path:
        """The log has absolute addresses, but the table may have been copied since."""
        home = urlsplit(table["location"]).path.rstrip("/") + "/"
        place = urlsplit(address).path
        return newest.parent.parent / place.removeprefix(home)

    def records(address: str) -> list[Record]:
        from fastavro import reader

        with here(address).open("rb") as file:
            return list(reader(file))  # type: ignore[arg-type]

    schemas = {schema.get("schema-id"): schema for schema in table.get("schemas", [])}
    schema = schemas.get(table.get("current-schema-id")) or table["schema"]
    names = {field["id"]: field["name"] for field in schema["fields"]}
    files = [
        entry["data_file"]
        for snapshot in table.get("snapshots", [])
        if snapshot["snapshot-id"] == table["current-snapshot-id"]
        for manifest in reversed(records(snapshot["manifest-list"]))
        for entry in records(manifest["manifest_path"])
        if entry["status"] != DELETED
    ]
    if any(file.get("content") for file in files):
        raise PairmineError(
            "it marks deleted rows in delete files, which are not read. Compact it with "
            "rewrite_data_files, or export it as Parquet."
        )
    return [
        Source(
            here(file["file_path"]),
            {
                k: str(v)
                for k, v in file["partition"].items()
                if k in names.values() and v is not None
            },
            names,
            ordered=False,
        )
        for file in files
    ]


def _newest_metadata(folder: Path) -> Path:
    versions = defaultdict(list)
    for file in folder.glob("*.metadata.json"):
        if number := re.match(r"v?(\d+)", file.name):
            versions[int(number[1])].append(file)
    hint = folder / "version-hint.text"
    hinted = hint.read_text().strip() if hint.is_file() else ""
    files = versions[int(hinted) if hinted.isdigit() else max(versions, default=0)]
    if len(files) != 1:
        raise PairmineError(
            f"its newest version is unclear ({listing(file.name for file in files)}). Give the "
            "path of the .metadata.json file that its catalogue names."
        )
    return files[0]
