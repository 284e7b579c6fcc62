"""Files that the server does not read, known well enough to say what to do with each."""

import re
from typing import NamedTuple


class Format(NamedTuple):
    name: str
    advice: str

    def __str__(self) -> str:
        return f"this is {self.name}, {self.advice}"


def _uploaded(name: str, suffix: str) -> Format:
    return Format(
        name,
        f"which only the command line reads: store it with `gradwire put NAME FILE{suffix}`, "
        "or give it to `gradwire eval --url`",
    )


TABLE = _uploaded("a table in text (CSV or TSV)", ".csv")
MATRIX_MARKET = _uploaded("a Matrix Market file", ".mtx")
MATLAB = _uploaded("a MATLAB file", ".mat")
GZIP = Format(
    "a gzipped file", "so send it with Content-Encoding: gzip, or with `gradwire put NAME FILE.gz`"
)
ONNX = Format("an ONNX model", "so make a program of it first, with `gradwire convert FILE.onnx`")
_PICKLE = Format(
    "a PyTorch checkpoint or another pickle",
    "which is never read, since loading one can run code: save the tensors with "
    "safetensors.torch.save_file, and store them with `gradwire put NAME FILE.safetensors`",
)
_SPREADSHEET = Format(
    "a spreadsheet", "so save it as CSV, and store that with `gradwire put NAME FILE.csv`"
)
_HDF5 = "which is not read: save the arrays with {}, and store them with `gradwire put`"

_HEAD = 1 << 12
# Up to the name of its first member, unless that is an npy file.
_ZIP = rb"(?s)PK\x03\x04.{26}(?!.{0,256}\.npy)"
_SIGNATURES = [
    (rb"(?i)(\xef\xbb\xbf)?\s*%%MatrixMarket", MATRIX_MARKET),
    (rb"MATLAB 5\.0 MAT-file", MATLAB),
    (rb"MATLAB 7\.3 MAT-file", Format("a MATLAB 7.3 file", _HDF5.format("save -v7"))),
    (rb"# Created by Octave", Format("an Octave text file", _HDF5.format("save -v7"))),
    (rb"\x89HDF\r\n", Format("an HDF5 file", _HDF5.format("numpy.savez"))),
    (rb"PAR1", Format("a Parquet file", _HDF5.format("numpy.savez"))),
    (rb"\x1f\x8b\x08", GZIP),
    (rb"\x80[\x02-\x05][\x80-\x95(\]}c]", _PICKLE),
    (_ZIP + rb"[^\0]{0,256}?/(data\.pkl|\.format_version|byteorder|version)", _PICKLE),
    (_ZIP + rb"(\[Content_Types\]\.xml|_rels/|docProps/|xl/|mimetype)", _SPREADSHEET),
    (rb"\xd0\xcf\x11\xe0", _SPREADSHEET),
    (rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", ONNX),
]
_PATTERNS = [(re.compile(signature), found) for signature, found in _SIGNATURES]
_MARKS = b"\xef\xbb\xbf\xff\xfe"
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1f]")
_NUMBER = rb"(?:[-+]?(?:[\d.][\d.eE+-]*+|nan|inf))"
# A number that is a whole cell; or with only spaces between cells, one that ends a later line.
_CELL = re.compile(
    rb'(?im)(?:^|[\r,;|\t]) *+"?%s"? *+(?:[\r,;|\t]|$)|^ *+%s +%s|\n.*? %s\s*?$' % ((_NUMBER,) * 4)
)
_CONTENT_TYPES = {
    "text/csv": TABLE,
    "text/tab-separated-values": TABLE,
    "application/vnd.ms-excel": _SPREADSHEET,
    "application/x-matlab-data": MATLAB,
    "application/gzip": GZIP,
    "application/x-gzip": GZIP,
}


def format_of(file: memoryview) -> Format | None:
    """For a file that could not be read as one of ours."""
    head = bytes(file[:_HEAD])
    for pattern, found in _PATTERNS:
        if pattern.match(head):
            return found
    text = head.replace(b"\0", b"").lstrip(_MARKS).strip()  # The zeros are those of UTF-16.
    is_ours = text.startswith((b"{", b"[", b"--", b"\x93NUMPY")) or b'{"' in text
    has_cells = any(separator in text for separator in b"\n\r,;|\t ")
    is_table = has_cells and not is_ours and not _CONTROL.search(text)
    return TABLE if is_table and _CELL.search(text) else None


def format_named(media_type: str) -> Format | None:
    return _CONTENT_TYPES.get(media_type)
