"""The named sets are public data sets that can be given by name, as in `--data assist2009`.

Each is downloaded from its authors' repository at a fixed commit, checked by SHA-256, and cached.
"""

import csv
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ktray.errors import InputError, StorageError

_GITHUB = "https://raw.githubusercontent.com"
_DKVMN = f"{_GITHUB}/jennyzhang0215/DKVMN/96c2834ae6968fbfb761b5ba96be26b054c7c1c3/data"
_GERVET = (
    f"{_GITHUB}/theophilee/learner-performance-prediction"
    "/a7ae193aa6957003a764aed7c95b07666fd4f1da/data"
)
PYKT_COMMIT = "f766468f1d3083f737e5fde22a17a08de0d52552"
_PYKT = f"{_GITHUB}/pykt-team/pykt-toolkit/{PYKT_COMMIT}/data"
_DKVMN_SPLIT = "as prepared and split by Zhang et al. (github.com/jennyzhang0215/DKVMN)"
_GERVET_SPLIT = (
    "as prepared and split by Gervet et al. (github.com/theophilee/learner-performance-prediction)"
)
_TERMS = "Its owners' terms of use apply."


@dataclass(frozen=True, kw_only=True)
class NamedSet:
    """Where a public data set is downloaded from, and what users are told about it."""

    url: str  # of the folder that holds the files
    # "train", "valid", "test" or "names" (of the skills) → (file name, SHA-256)
    files: Mapping[str, tuple[str, str]]
    credit: str  # who collected and prepared the data, and on what terms
    inflation: str | None = None  # why its scores are too high, and which set to use instead


NAMED_SETS = {
    "assist2009": NamedSet(
        url=f"{_DKVMN}/assist2009_updated",
        files={
            "train": (
                "assist2009_updated_train1.csv",
                "3816a773851dd0a727322cf9396fd14a652c3a3ff07e71a56ae2ea43f4164201",
            ),
            "valid": (
                "assist2009_updated_valid1.csv",
                "e4fff52e91a4b140207de7590e7bc131efa595f42fdfb3983729bc3faa5b5262",
            ),
            "test": (
                "assist2009_updated_test.csv",
                "2e8f1d7600543aededa31323343f7d762b8f51c53c0caca852e813b67fe4e823",
            ),
            "names": (
                "assist2009_updated_skill_mapping.txt",
                "fe9375c05ef1eced388179f968babcf3553dc19f1d19ddf89bf91fa809bbec29",
            ),
        },
        credit=f"ASSISTments 2009–10 skill builder data, {_DKVMN_SPLIT}. {_TERMS} "
        "Its scores are inflated; those of assist2009-clean are not.",
        inflation="Scores on assist2009 are inflated: as published, it stores an answer once for "
        "each of its skills, and the first copy gives the others away. Use assist2009-clean for "
        "scores that will hold in service.",
    ),
    "assist2015": NamedSet(
        url=f"{_DKVMN}/assist2015",
        files={
            "train": (
                "assist2015_train1.csv",
                "4838c2732d06eacc982df5e29339d7cf05f52582272a4253e06417c731a4df15",
            ),
            "valid": (
                "assist2015_valid1.csv",
                "6da14a034afc2780776cecfb175e610396672133413556d1bd3fc4fab35cc3ff",
            ),
            "test": (
                "assist2015_test.csv",
                "c7d706f31c950a0cf9a84b5173b2e0058c45be3da96b4e8ba1c7847e91cee895",
            ),
        },
        credit=f"ASSISTments 2015 skill builder data, {_DKVMN_SPLIT}. {_TERMS}",
    ),
    "assist2015-pykt": NamedSet(
        url=f"{_PYKT}/assist2015",
        files={
            "train": (  # Its column `fold` has pyKT's five folds.
                "train_valid.csv",
                "83ff2090d1ddaa6295854984733b699b52fa3b656d7c814d6c9da56822964ac7",
            ),
            "test": (
                "test.csv",
                "518d8f6c81d487d5c342eedd9a46b4160c974945247baf16e01b432a3101d154",
            ),
        },
        credit="ASSISTments 2015 skill builder data, as prepared and split by Liu et al. "
        f"(github.com/pykt-team/pykt-toolkit). {_TERMS}",
    ),
    "statics2011": NamedSet(
        url=f"{_DKVMN}/STATICS",
        files={
            "train": (
                "STATICS_train1.csv",
                "f671f233770ddb906d7253ce714aff74c814323fc47689abe5ed7a531ef0476c",
            ),
            "valid": (
                "STATICS_valid1.csv",
                "43aade6b1e2b4c2273a2b85eb7e23dee3533457e1160cbfb535d724192531e33",
            ),
            "test": (
                "STATICS_test.csv",
                "aceadaab0d1504010cfe1eec8493ba8f02773a801b7cb6da3c266ced444432dd",
            ),
        },
        credit=f"OLI Engineering Statics 2011, from DataShop, {_DKVMN_SPLIT}. {_TERMS}",
    ),
    "synthetic5": NamedSet(
        url=f"{_DKVMN}/synthetic",
        files={
            "train": (
                "naive_c5_q50_s4000_v0_train1.csv",
                "de508f54e63f3aae1845186676661bfbdc0a56d439cd9f766ee780a35dcbb5cc",
            ),
            "valid": (
                "naive_c5_q50_s4000_v0_valid1.csv",
                "3f660af774db23826ceaef95706795422522a5d1f15644cab79ee7f248566eb4",
            ),
            "test": (
                "naive_c5_q50_s4000_v0_test.csv",
                "860dac5e0f960bb66398a310ccfaa55c7802126e5645cc63322b8f6fec7f5a20",
            ),
        },
        credit=f"Students simulated by Piech et al., {_DKVMN_SPLIT}.",
    ),
    "assist2009-clean": NamedSet(
        url=f"{_GERVET}/assistments09",
        files={
            "train": (
                "preprocessed_data_train.csv",
                "1bc38c943c4a12b5366d093529fdb2db692ccc68ae74b10297da6c3fc04f5d37",
            ),
            "test": (
                "preprocessed_data_test.csv",
                "b26a411d528e9a721a5b12b033e51e76822f247fc8e2eaa9dd87fafcb8de841e",
            ),
        },
        credit=f"ASSISTments 2009–10 skill builder data, {_GERVET_SPLIT}. {_TERMS}",
    ),
    "statics2011-items": NamedSet(
        url=f"{_GERVET}/statics",
        files={
            "train": (
                "preprocessed_data_train.csv",
                "ecdad6082f1cd6d7dee4ed477138967cc046f9d20c2a9f278949df87ea183df5",
            ),
            "test": (
                "preprocessed_data_test.csv",
                "9707714f5a522399264b837e050f5e0f5b3fd15b1320bc2f8dde3ea47385e3b3",
            ),
        },
        credit=f"OLI Engineering Statics 2011, from DataShop, {_GERVET_SPLIT}. {_TERMS}",
    ),
    "forget-se": NamedSet(
        url=f"{_GITHUB}/alyssa-sha/FORGET-SE/012f4ca56155140f5e5017dd336e4f9a5c5f249c",
        files={
            "train": (
                "forget_se.csv",
                "7aefdfeb3f68614b07b6953bd101d2252b675ba8bc19d159c6664174bf3ec9a3",
            ),
        },
        credit="FORGET-SE, weekly quizzes in software engineering "
        "(github.com/alyssa-sha/FORGET-SE), under CC BY 4.0.",
    ),
}


def inflation_mark(data: object) -> str | None:
    """Return the warning to show beside every score, if `data` names a set with a known leak."""
    if isinstance(data, str) and data in NAMED_SETS:
        return NAMED_SETS[data].inflation
    return None


def fetch(name: str) -> dict[str, Path]:
    """Download a named set's files unless they are cached, and return part → local path.

    The parts are the keys of `NamedSet.files`, such as "train" and "test".
    """
    import pooch  # slow to import, and only named sets need it

    pooch.get_logger().setLevel("WARNING")
    named_set = NAMED_SETS[name]
    cache = Path(os.environ.get("KTRAY_CACHE") or pooch.os_cache("ktray")).expanduser()
    folder = cache / name
    file_names = [file_name for file_name, _ in named_set.files.values()]
    paths = {}
    for part, (file_name, sha256) in named_set.files.items():
        url = f"{named_set.url}/{file_name}"
        try:
            path = pooch.retrieve(url, f"sha256:{sha256}", fname=file_name, path=folder)
        except ValueError as error:  # how pooch reports a wrong hash
            raise StorageError(
                f"{url} is not the file that {name} was made from: its SHA-256 is not {sha256}."
            ) from error
        except OSError as error:
            raise InputError(
                f"Cannot download {url} ({type(error).__name__}). Without a network, put "
                f"{', '.join(file_names)} into {folder}. "
                "KTRAY_CACHE chooses another cache folder."
            ) from error
        paths[part] = Path(path)
    return paths


def read_skill_names(path: Path) -> dict[str, str]:
    """Return skill id → name, from a file in which each line has an id, a tab and a name."""
    with path.open(encoding="utf-8", newline="") as file:
        return {row[0]: row[1].strip() for row in csv.reader(file, delimiter="\t") if row}
