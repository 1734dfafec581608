"""What a user should know about a dataset's splits before trusting a figure from them."""

from grounded_lm.data.dataset import Dataset

_HELD_OUT = ("validation", "test")
_EXAMPLES = 3


def count_shared(dataset: Dataset) -> dict[str, int]:
    """How many videos of each held-out split are in the train split too."""
    return {split: len(dataset.shared_sources(split)) for split in _HELD_OUT}


def _on_sharing(dataset: Dataset, split: str, other: str) -> list[str]:
    shared = dataset.shared_sources(split, other)
    names = sorted(each.name for each in dataset.catalogue if each.id in shared and not each.cuts)
    if not names:
        return []
    examples = ", ".join(names[:_EXAMPLES]) + (", ..." if len(names) > _EXAMPLES else "")
    return [
        f"The {split} split shares {len(names):,} of its {len(dataset.sources(split)):,} source "
        f"videos with the {other} split ({examples}). They are kept as given, so figures on "
        f"{split} are not wholly of unseen video."
    ]


def for_people(dataset: Dataset) -> list[str]:
    notes = []
    divided = [source.name for source in dataset.catalogue if source.cuts and source.splits]
    if divided:
        notes.append(
            f"Divided by time, as it takes three videos to hold out whole ones: "
            f"{', '.join(divided[:_EXAMPLES])}. The last tenth is the test split and the tenth "
            "before it validation, so their figures are not of unseen video."
        )
    for split, other in (("validation", "train"), ("test", "train"), ("test", "validation")):
        notes += _on_sharing(dataset, split, other)
    empty = [split for split in _HELD_OUT if not dataset.splits[split].texts]
    if empty:
        notes.append(
            f"There is no {' or '.join(empty)} split. Add a video for each and prepare again, "
            "or give the rows a split column."
        )
    return notes
