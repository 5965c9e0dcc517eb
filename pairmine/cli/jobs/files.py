"""The single files that jobs write, and how --overwrite tells them from a user's own."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from pairmine.runtime.files.paths import Location, open_file
from pairmine.runtime.outputs import FileKind

PREDICTION_COLUMNS = ["id", "prediction", "probability"]
# It goes in the footer, not the schema, which would pass it on to files made from this one.
PARQUET_MARK = {b"pairmine": b"transform"}
# A .npy file has no field for a mark, but its header may be padded to any multiple of 64 bytes.
NPY_HEADER_BYTES = 11 * 64
NPY_START = b"\x93NUMPY\x01\x00" + (NPY_HEADER_BYTES - 10).to_bytes(2, "little")


def npy_header(dtype: str, shape: tuple[int, int]) -> bytes:
    fields = {"descr": dtype, "fortran_order": False, "shape": shape}
    return (NPY_START + repr(fields).encode()).ljust(NPY_HEADER_BYTES - 1) + b"\n"


def _footer(file: Location) -> pq.FileMetaData | None:
    with suppress(pa.ArrowInvalid), open_file(file) as source:
        return pq.read_metadata(source)
    return None


def _holds_predictions(file: Location) -> bool:
    footer = _footer(file)
    return footer is not None and footer.schema.names == PREDICTION_COLUMNS


def _was_transformed(file: Location) -> bool:
    if file.suffix.lower() == ".npy":
        with open_file(file) as source:
            return source.read(len(NPY_START)) == NPY_START
    footer = _footer(file)
    return footer is not None and PARQUET_MARK.items() <= (footer.metadata or {}).items()


PREDICTIONS = FileKind("file of predictions", _holds_predictions)
TRANSFORMED = FileKind("file that transform wrote", _was_transformed)
