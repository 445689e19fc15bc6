"""Rewrites the functions' messages, which name their own arguments, in terms of the options."""

import re

_SETTINGS = "missing|family|id_column|delimiter|decimal|encoding|dataset|na"
_REWRITES = {
    r"\bid_column=False": "--no-ids",
    r"\bheader=False": "--no-header",
    r"\b(header|features_as_rows)=True": r"--\1",
    r'\bna=\["(.*?)"\]': r"--na=\1",
    rf"(?<![\w-])({_SETTINGS})=(?:[\"'](.*?)[\"'])?": r"--\1 \2",
    r"^alphas\b": "--alpha",
    r"^(l1_ratio|fdr|method|folds|seed|dim|keep|memory|delimiter|encoding) is\b": r"--\1 is",
    r"(^|\bpass |\bselect by )([kp])(?= is\b|[,;])": r"\1-\2",
    r"\buse ridge_path\b": "use --model ridge",
}


def as_options(message: str) -> str:
    for pattern, option in _REWRITES.items():
        message = re.sub(pattern, option, message)
    return re.sub(r"--\w+", lambda flag: flag[0].replace("_", "-"), message)
