"""Turns a cue or a hypothesis into the words that were spoken."""

import re


def clean_hypothesis(text: str) -> str:
    return " ".join(re.sub(r"\[[^\[\]]*\]|<[^<>\s]+>", " ", text).split())
