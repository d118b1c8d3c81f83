"""This table lists pyKT's models: how each is called, and its hyperparameters.

The hyperparameters have pyKT's names, and are written as in a search-space file. A default is that
of pyKT's `examples/wandb_NAME_train.py`, and the other choices are those of its sweep in
`examples/seedwandb/`. An installed pyKT has neither, so they are listed here as of `PYKT_COMMIT`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ktray.models.pykt import calls


@dataclass(frozen=True)
class Entry:
    """One of pyKT's models."""

    module: str  # its module in `pykt.models`
    call: calls.Call
    space: Mapping[str, Any]  # the hyperparameters of the model and of its training
    is_on_pypi: bool = False  # The others are only in pyKT's repository.
    needs_items: bool = False
    takes_seq_len: bool = False  # whether its constructor needs the length, for position embeddings
    longest_seq_len: int = 1000  # The tables of ALiBi, which several use, have this many rows.
    # Whether its loss would change if a batch were run in parts, or with less padding
    needs_whole_batch: bool = False
    # Further arguments of its constructor, which are not hyperparameters
    fixed_arguments: Mapping[str, Any] = field(default_factory=dict)


def _among(default: Any, *sweep: Any) -> dict[str, Any]:
    """Describe a hyperparameter that is searched among its default and the values of the sweep."""
    return {"default": default, "choices": sorted({default, *sweep})}


def _width(default: int) -> dict[str, Any]:
    return _among(default, 64, 256)


def _common(dropout: float, learning_rate: float, batch_size: int) -> dict[str, Any]:
    """Describe the hyperparameters that every model has."""
    return {
        "emb_type": "qid",  # pyKT's name for the variant of a model
        "seq_len": 200,
        "dropout": _among(dropout, 0.05, 0.1, 0.3, 0.5),
        "learning_rate": _among(learning_rate, 1e-3, 1e-4, 1e-5),
        "batch_size": batch_size,
    }


def _transformer(d_model: int, d_ff: int, heads: int, blocks: int) -> dict[str, Any]:
    """Describe the hyperparameters of AKT and the models that grew out of it."""
    return {
        "d_model": _width(d_model),
        "d_ff": _width(d_ff),
        "num_attn_heads": _among(heads, 4, 8),
        "n_blocks": _among(blocks, 1, 2, 4),
    }


def _output_layers(width: int) -> dict[str, Any]:
    """Describe the two hidden layers at the output of simpleKT and the models like it."""
    return {"final_fc_dim": _width(width), "final_fc_dim2": _width(width)}


_MEMORY = _common(0.2, 1e-3, 64) | {"dim_s": _width(200), "size_m": _among(50, 32, 64)}
_SIMPLEKT = _common(0.1, 1e-4, 64) | _transformer(256, 256, 4, 2) | _output_layers(256)
_QIKT_LOSS_WEIGHT = _among(0.0, 0.5, 1.0, 1.5, 2.0)
_STABLEKT_SWEEP = (0.1, 0.3, 0.5, 0.7, 0.9, 1.0, 2.0, 5.0)

ENTRIES = {
    "dkt": Entry(
        "dkt", calls.like_dkt, _common(0.2, 1e-3, 256) | {"emb_size": _width(200)}, is_on_pypi=True
    ),
    "dkt+": Entry(
        "dkt_plus",
        calls.like_dkt,
        _common(0.2, 1e-3, 256)
        | {
            "emb_size": _width(200),
            "lambda_r": _among(0.01, 0.0, 0.05, 0.1, 0.15, 0.2, 0.25),
            "lambda_w1": _among(0.003, 0.0, 0.01, 0.03, 0.1, 0.3, 1.0),
            "lambda_w2": _among(3.0, 0.0, 0.3, 1.0, 10.0, 30.0, 100.0),
        },
        is_on_pypi=True,
        needs_whole_batch=True,  # Its terms are means over different counts of responses.
    ),
    "dkvmn": Entry("dkvmn", calls.like_dkvmn, _MEMORY, is_on_pypi=True),
    "deep_irt": Entry("deep_irt", calls.like_dkvmn, _MEMORY, is_on_pypi=True),
    "sakt": Entry(
        "sakt",
        calls.like_sakt,
        _common(0.2, 1e-3, 64)
        | {"emb_size": _width(256), "num_attn_heads": _among(8, 4), "num_en": _among(1, 2, 4)},
        is_on_pypi=True,
        takes_seq_len=True,
    ),
    "saint": Entry(
        "saint",
        calls.saint,
        _common(0.2, 1e-3, 64)
        | {"emb_size": _width(256), "num_attn_heads": _among(8, 4), "n_blocks": _among(4, 1, 2)},
        is_on_pypi=True,
        takes_seq_len=True,
    ),
    "kqn": Entry(
        "kqn",
        calls.like_sakt,
        _common(0.2, 1e-3, 256)
        | {
            "n_hidden": _width(128),
            "n_rnn_hidden": _width(128),
            "n_mlp_hidden": _width(128),
            "n_rnn_layers": _among(1, 2),
        },
        is_on_pypi=True,
    ),
    "gkt": Entry(
        "gkt",
        calls.like_dkvmn,
        _common(0.5, 1e-2, 16) | {"hidden_dim": _among(64, 16), "graph_type": "transition"},
        is_on_pypi=True,
        needs_whole_batch=True,  # It has batch normalisation.
    ),
    "akt": Entry(
        "akt",
        calls.like_akt,
        _common(0.2, 1e-4, 64) | _transformer(256, 512, 8, 4),
        is_on_pypi=True,
    ),
    "lpkt": Entry(
        "lpkt",
        calls.lpkt,
        _common(0.2, 3e-3, 64)
        | {
            "d_a": _among(64, 16),
            "d_e": _among(64, 16),
            "d_k": _among(64, 16),
            "gamma": _among(0.03, 0.01, 0.05, 0.07, 0.1),
            "halving_epochs": 10,
        },
        is_on_pypi=True,
        needs_whole_batch=True,  # Its loss is a sum, from one random state for the batch.
        needs_items=True,
    ),
    "atktfix": Entry(
        "atkt",
        calls.like_dkt,
        _common(0.2, 1e-3, 256)
        | {
            "skill_dim": _width(256),
            "answer_dim": _width(96),
            "hidden_dim": _width(80),
            "attention_dim": _width(80),
            "epsilon": _among(10, 1, 5, 12, 15),
            "beta": _among(0.2, 0.0, 0.5, 1.0, 2.0),
        },
        is_on_pypi=True,
    ),
    "qdkt": Entry(
        "qdkt",
        calls.like_qikt,
        _common(0.2, 1e-3, 32) | {"emb_size": _width(300)},
        is_on_pypi=True,
        needs_items=True,
    ),
    "simplekt": Entry("simplekt", calls.like_simplekt, _SIMPLEKT, takes_seq_len=True),
    "sparsekt": Entry(
        "sparsekt",
        calls.like_simplekt,
        _SIMPLEKT
        | {
            "emb_type": "qid_sparseattn",  # It attends to the `k_index` responses that match best.
            "k_index": _among(5, *range(1, 11)),
            "sparse_ratio": 0.8,  # Only the variant "qid_accumulative_attn" uses it.
        },
        takes_seq_len=True,
    ),
    "dtransformer": Entry(
        "dtransformer",
        calls.dtransformer,
        _common(0.3, 1e-3, 32)
        | {
            "emb_type": "qid_cl",
            "d_model": _among(256, 64, 128),
            "d_ff": _among(256, 64, 128),
            "num_attn_heads": _among(8, 2, 4),
            "n_blocks": 4,
            "n_know": _among(16, 4, 8, 32),
            "lambda_cl": 0.1,
            "proj": True,
            "hard_neg": False,
            "l2_decay": 1e-5,
            "clip_norm": 1.0,
        },
        needs_whole_batch=True,  # Its contrastive loss compares the histories, padding included.
    ),
    "qikt": Entry(
        "qikt",
        calls.like_qikt,
        _common(0.4, 1e-3, 32)
        | {
            "emb_type": "iekt",
            "emb_size": _width(300),
            "mlp_layer_num": _among(2, 1),
            "output_mode": _among("an", "an_irt"),  # The second is the IRT layer of its paper.
            "loss_q_all_lambda": _QIKT_LOSS_WEIGHT,
            "loss_c_all_lambda": _QIKT_LOSS_WEIGHT,
            "loss_c_next_lambda": _QIKT_LOSS_WEIGHT,
            "loss_q_next_lambda": 0.0,
            "output_q_all_lambda": 1.0,
            "output_c_all_lambda": 1.0,
            "output_c_next_lambda": 1.0,
            "output_q_next_lambda": 0.0,
        },
        needs_items=True,
    ),
    "dimkt": Entry(  # pyKT has no sweep for it, so its width is searched as the others' are.
        "dimkt",
        calls.dimkt,
        _common(0.2, 5e-4, 64)
        | {"emb_size": _width(128), "difficult_levels": 100, "l2_decay": 1e-4},
        needs_items=True,
        fixed_arguments={"batch_size": 1, "num_steps": 1},  # Neither has any effect.
    ),
    "extrakt": Entry(
        "extrakt",
        calls.like_akt,
        _common(0.05, 1e-3, 256)
        | _transformer(256, 256, 4, 4)
        | {"d_model": _among(256, 64, 128), "d_ff": _among(256, 64, 128)},
        takes_seq_len=True,
    ),
    "folibikt": Entry(
        "folibikt",
        calls.like_akt,
        _common(0.3, 1e-3, 64)
        | _transformer(64, 64, 8, 4)
        | {"emb_type": "qid_alibi", "d_model": _among(64, 128, 256), "d_ff": _among(64, 128, 256)},
        takes_seq_len=True,
    ),
    "robustkt": Entry(
        "robustkt",
        calls.like_akt,
        _common(0.2, 1e-4, 64) | _transformer(256, 512, 8, 4) | {"ks": _among(5, 4, 8, 16, 32)},
    ),
    "lefokt_akt": Entry(  # pyKT has no sweep for it, so it is searched as AKT is.
        "lefokt_akt",
        calls.like_akt,
        _common(0.2, 1e-4, 256) | _transformer(256, 512, 4, 1) | {"emb_type": "qid_alibi"},
    ),
    "stablekt": Entry(
        "stablekt",
        calls.like_simplekt,
        _common(0.05, 1e-4, 64)
        | _transformer(256, 256, 8, 4)
        | _output_layers(256)
        | {
            "num_attn_heads": _among(8, 2, 4),
            "r": _among(0.5, *_STABLEKT_SWEEP),
            "gamma": _among(0.7, *_STABLEKT_SWEEP),
        },
        takes_seq_len=True,
    ),
    "cskt": Entry(
        "cskt",
        calls.like_simplekt,
        _common(0.3, 1e-3, 256)
        | {
            "d_model": _among(128, 32, 64),
            "d_ff": _among(128, 32, 64),
            "final_fc_dim": _among(128, 32, 64),
            "final_fc_dim2": _among(128, 32, 64),
            "num_attn_heads": _among(8, 2, 4),
            "n_blocks": _among(2, 1, 4, 8),
            "r": _among(1.0, 0.1, 0.2, 0.4, 0.6, 0.8),
            "gamma": _among(1.0, 0.05, 0.1, 5.0, 10.0),
        },
        takes_seq_len=True,
    ),
    "ukt": Entry(
        "ukt",
        calls.like_simplekt,
        _common(0.2, 1e-4, 256)
        | _transformer(256, 512, 8, 4)
        | {
            "emb_type": "stoc_qid",
            "d_model": _among(256, 64, 128, 512),
            "d_ff": _among(512, 64, 128, 256),
            "final_fc_dim": _among(256, 64, 128, 512),
            "final_fc_dim2": _among(256, 64, 128, 512),
        },
        takes_seq_len=True,
        fixed_arguments={"use_CL": False},  # Its contrastive loss is off in pyKT's script too.
    ),
    "rekt": Entry(
        "rekt",
        calls.like_simplekt,
        _common(0.4, 2e-3, 256) | {"d": _among(128, 64, 256, 512)},
        needs_items=True,
        longest_seq_len=200,
    ),
}

_READS_OWN_TIME = (
    "it reads the exact time of the response that it predicts. Most logs record that when the "
    "answer is given, so it holds the time spent, which hints at the answer"
)
_NEEDS_DOWNLOAD = "it loads a file that its authors made for each of their data sets"

# Why each of pyKT's other models cannot be searched. A reason completes "It is refused, because …".
REFUSED = {
    "atkt": "it looks ahead: its attention is normalised over later responses too, which "
    "pykt:atktfix mends",
    "skvmn": "it looks ahead: its predictions change with later questions",
    "dkt_forget": _READS_OWN_TIME,
    "hawkes": _READS_OWN_TIME,
    "datakt": _READS_OWN_TIME,
    "fa_kt": _READS_OWN_TIME,
    "mtkt": _READS_OWN_TIME,
    "mockt": "it is given the length of the whole history, which is not known until that has ended",
    "saint++": "pyKT's own training code does not know it",
    "iekt": "it takes random actions while it predicts, so one history has no fixed prediction",
    "rkt": "it needs relations between questions, which a separate script of pyKT's makes",
    "atdkt": "its published variant needs inputs that only a data loader of its own makes",
    "hcgkt": _NEEDS_DOWNLOAD,
    "denoisekt": _NEEDS_DOWNLOAD,
    "promptkt": "it is pre-trained on several data sets at once, by a training loop of its own",
}
