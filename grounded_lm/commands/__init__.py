"""One thin absl binary per command, and the dispatcher."""
