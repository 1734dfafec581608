"""Lets `python -m grounded_lm` stand for `grounded-lm`."""

from grounded_lm.commands import dispatch

if __name__ == "__main__":
    dispatch.main()
