"""The endings by which kinds of file are known."""

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".ogv", ".3gp"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".vob", ".mxf", ".gif", ".y4m", ".h264", ".hevc"),
)
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".m4a", ".ogg", ".opus", ".sph")

DELIMITED_SUFFIXES = (".csv", ".tsv")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, *PARQUET_SUFFIXES)
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")

SUBTITLE_SUFFIXES = (".vtt", ".ass", ".ssa", ".srt", ".sbv", ".ttml", ".dfxp")
# Subtitle formats that are not read, by name.
OTHER_SUBTITLES = {
    ".sub": "MicroDVD, SubViewer or VobSub",
    ".smi": "SAMI",
    ".sami": "SAMI",
    ".lrc": "LRC",
    ".scc": "Scenarist",
    ".stl": "EBU or Spruce STL",
    ".sup": "PGS",
    ".itt": "iTunes Timed Text",
    **dict.fromkeys([".json3", ".srv1", ".srv2", ".srv3"], "YouTube timed text"),
}
