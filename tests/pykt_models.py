"""What the tests of pyKT's models share. They run on whichever pyKT is installed.

CI has the release on PyPI. To test the other models too, put pyKT's repository on PYTHONPATH.
"""

import pytest

from ktray.errors import InputError
from ktray.models.pykt.catalog import ENTRIES
from ktray.models.pykt.library import source_file
from ktray.tuning.space.spaces import standard_space

SEQ_LEN = 16
_WIDTHS = (
    "emb_size dim_s size_m d_model d_ff final_fc_dim final_fc_dim2 hidden_dim skill_dim answer_dim "
    "attention_dim n_hidden n_rnn_hidden n_mlp_hidden d_a d_e d_k d"
)
_SMALL = dict.fromkeys(_WIDTHS.split(), 8) | {
    "num_attn_heads": 2,
    "n_blocks": 1,
    "n_know": 2,
    "seq_len": SEQ_LEN,
    "learning_rate": 0.01,
    "batch_size": 64,
    "loss_c_all_lambda": 0.5,
}


def is_installed(name):
    try:
        return source_file(name).exists()
    except InputError:
        return False


def needs(name):
    return pytest.mark.skipif(not is_installed(name), reason=f"the installed pyKT lacks {name}")


EVERY_MODEL = [pytest.param(name, marks=needs(name)) for name in ENTRIES]


def small_config(name, **changes):
    """Return the model's default hyperparameters, but with small layers and a short window."""
    space = standard_space(f"pykt:{name}")
    small = {key: value for key, value in _SMALL.items() if key in ENTRIES[name].space}
    return space.config(space.defaults | small | changes)
