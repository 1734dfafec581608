"""The one file layer: local and bucket paths, atomic writes, locks and format versions."""
