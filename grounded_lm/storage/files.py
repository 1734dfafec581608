"""The file layer under one name. Paths are local or in a bucket.

Local paths import neither TensorFlow nor Beam. Whatever goes wrong is a `UserError`.
"""

from grounded_lm.storage.atomic import (
    is_partial,
    require_absent,
    write_bytes,
    write_json_lines,
    write_lines,
    writing,
)
from grounded_lm.storage.buckets import is_remote
from grounded_lm.storage.faults import explained, require_utf8
from grounded_lm.storage.folders import (
    absolute,
    delete,
    delete_files,
    exists,
    is_file,
    is_folder,
    names_in,
    siblings,
    stamp,
    walk,
)
from grounded_lm.storage.listings import listing_once
from grounded_lm.storage.locks import (
    LOCK_FILE,
    PREPARE_MARKER,
    claimed,
    is_held,
    keep_held,
    locked,
    open_held,
    require_own_folder,
)
from grounded_lm.storage.reading import (
    decode_lines,
    local_file,
    local_folder,
    open_bytes,
    parse_json,
    read_bytes,
    read_json,
    read_json_lines,
    read_lines,
)
from grounded_lm.storage.versions import (
    FORMAT_VERSION,
    read_versioned,
    read_with_version,
    split_version,
    versioned_json,
    write_versioned,
)

__all__ = [
    "FORMAT_VERSION",
    "LOCK_FILE",
    "PREPARE_MARKER",
    "absolute",
    "claimed",
    "decode_lines",
    "delete",
    "delete_files",
    "exists",
    "explained",
    "is_file",
    "is_folder",
    "is_held",
    "is_partial",
    "is_remote",
    "keep_held",
    "listing_once",
    "local_file",
    "local_folder",
    "locked",
    "names_in",
    "open_bytes",
    "open_held",
    "parse_json",
    "read_bytes",
    "read_json",
    "read_json_lines",
    "read_lines",
    "read_versioned",
    "read_with_version",
    "require_absent",
    "require_own_folder",
    "require_utf8",
    "siblings",
    "split_version",
    "stamp",
    "versioned_json",
    "walk",
    "write_bytes",
    "write_json_lines",
    "write_lines",
    "write_versioned",
    "writing",
]
