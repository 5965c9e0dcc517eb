"""What a file's name says about its format."""

from pathlib import Path

DELIMITED = (".csv", ".tsv", ".txt")
JSON = (".jsonl", ".ndjson", ".json")
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT_SUFFIXES = (*DELIMITED, *JSON, *SHEETS)
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".parquet")
COMPRESSED = (".gz", ".bz2", ".zst", ".lz4", ".zip")
# The last three cannot be decoded. They are listed so that they are reported, not passed over.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm",
    ".jp2", ".avif", ".heic", ".heif", ".jxl",
)  # fmt: skip


def suffix_of(path: Path) -> str:
    """The suffix that names the format, such as `.csv` for `a.CSV.gz`."""
    last, before = path.suffix.lower(), Path(path.stem).suffix.lower()
    if last in COMPRESSED and before in DELIMITED + JSON:
        return before
    if last in (".pq", ".parq") or (before, last) == (".parquet", ".gzip"):
        return ".parquet"
    if not last and path.is_file():  # as Hive and Athena name their files
        with path.open("rb") as file:
            return {b"PAR": ".parquet", b"ORC": ".orc"}.get(file.read(3), "")
    return last
