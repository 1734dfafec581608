"""Trains and compares presets over several seeds. The same command resumes where it stopped.

grounded-lm zoo --data=DIR --out=DIR [--presets=NAME,...] [--seeds=3]
"""

import os

from absl import flags

from grounded_lm import cli, presets
from grounded_lm import config as configs
from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.zoo import rows as zoo_rows

DATA = flags.DEFINE_string("data", None, "A dataset with video and all three splits.")
OUT = flags.DEFINE_string("out", None, "The folder for runs and for results.md, .json and .png.")
PRESETS = flags.DEFINE_list("presets", [], "Rows to train. Default: all that the flags allow.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Seeds for each row.", lower_bound=1, upper_bound=100)
GENERAL_TEXT = flags.DEFINE_string("general_text", "", "A text dataset, for the fusion rows.")
DOMAIN_TEXT = flags.DEFINE_string("domain_text", "", "A text dataset, for the in-domain row.")
VECTORS = flags.DEFINE_string("vectors", "", "GloVe or word2vec text, for the GloVe rows.")
METEOR = flags.DEFINE_bool("meteor", True, "Compute METEOR for captioners. It needs Java.")
SET = flags.DEFINE_multi_string("set", [], "A setting for every run, as in train.")
MARKER = "zoo.json"


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(DATA, OUT)
    out = str(OUT.value)
    given = [flag.name for flag in (GENERAL_TEXT, DOMAIN_TEXT, VECTORS) if flag.value]
    rows = zoo_rows.choose(PRESETS.value, given)
    configs.override(presets.get("lm_text"), SET.value)
    files.require_own_folder(out, MARKER)
    if VECTORS.value:
        files.open_bytes(VECTORS.value).close()

    cli.load_tensorflow()
    from grounded_lm.data.dataset import SPLITS, Dataset
    from grounded_lm.zoo import comparison, tables, trials

    dataset = Dataset.open(str(DATA.value))
    for split in SPLITS:
        dataset.require(split)
        if not dataset.splits[split].frames:
            raise UserError(f"the {split} split of {dataset.path} has no video. The zoo needs it.")
    texts = {f.name: Dataset.open(f.value) for f in (GENERAL_TEXT, DOMAIN_TEXT) if f.value}
    for text in texts.values():
        dataset.tokenizer.require_same(dataset.path, text.tokenizer, text.path)
    files.write_versioned(os.path.join(out, MARKER), {"data": dataset.path})

    work = trials.Trials(dataset, out, texts, VECTORS.value, SET.value, METEOR.value)
    measured = {row.name: [work.measure(row, seed) for seed in range(SEEDS.value)] for row in rows}
    result = comparison.compare(rows, measured)
    page = tables.markdown(result)
    files.write_versioned(os.path.join(out, "results.json"), result)
    files.write_lines(os.path.join(out, "results.md"), [page, "", "![Differences](results.png)"])
    files.write_bytes(os.path.join(out, "results.png"), tables.chart(result))
    cli.log(f"\nWrote results.md, results.json and results.png in {out}\n")
    cli.show(result, page)


if __name__ == "__main__":
    cli.run(main)
