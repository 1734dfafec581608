"""From a video's sound to rescored subtitles. The recogniser is the optional [speech] extra."""

DEFAULT_RECOGNISER = "small"
