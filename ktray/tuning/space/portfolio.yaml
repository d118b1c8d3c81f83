# Written by `python -m benchmarks.starts --write`. Each model's cheaper start is first.
dkvmn:
- {memory_slots: 16, key_dim: 128, value_dim: 64, seq_len: 100, dropout: 0.12, item_difficulty: true,
  item_penalty: 0.93, learning_rate: 0.012, weight_decay: 0.012, batch_size: 128}
- {memory_slots: 64, key_dim: 64, value_dim: 16, seq_len: 400, dropout: 0.16, item_difficulty: true, item_penalty: 2.5,
  learning_rate: 0.016, weight_decay: 0.021, batch_size: 16}
sakt:
- {dim: 96, heads: 4, blocks: 1, seq_len: 100, dropout: 0.14, distance_bias: true, item_difficulty: true,
  item_penalty: 0.56, learning_rate: 0.021, weight_decay: 0.47, batch_size: 16}
- {dim: 64, heads: 2, blocks: 2, seq_len: 100, dropout: 0.073, distance_bias: false, item_difficulty: true,
  item_penalty: 0.75, learning_rate: 0.0046, weight_decay: 0.044, batch_size: 16}
dkvmn-history:
- {memory_slots: 8, key_dim: 128, value_dim: 32, seq_len: 100, dropout: 0.3, item_difficulty: true, item_vectors: true,
  item_penalty: 0.97, learning_rate: 0.025, weight_decay: 0.23, batch_size: 32}
- {memory_slots: 48, key_dim: 32, value_dim: 32, seq_len: 200, dropout: 0.27, item_difficulty: true, item_vectors: true,
  item_penalty: 7.2, learning_rate: 0.029, weight_decay: 0.036, batch_size: 16}
sakt-history:
- {dim: 64, heads: 4, blocks: 1, seq_len: 200, dropout: 0.27, distance_bias: true, item_difficulty: true,
  item_vectors: false, item_penalty: 0.67, learning_rate: 0.027, weight_decay: 0.073, batch_size: 16}
- {dim: 96, heads: 2, blocks: 1, seq_len: 400, dropout: 0.36, distance_bias: false, item_difficulty: false,
  item_vectors: true, item_penalty: 9.7, learning_rate: 0.025, weight_decay: 0.22, batch_size: 128}
trees:
- {leaves: 15, leaf_responses: 100, feature_share: 0.43, leaf_penalty: 80.0, random_splits: false, learning_rate: 0.14}
- {leaves: 31, leaf_responses: 240, feature_share: 0.5, leaf_penalty: 230.0, random_splits: false, learning_rate: 0.11}
dkt:
- {dim: 32, seq_len: 200, dropout: 0.58, item_difficulty: true, item_penalty: 1.8, learning_rate: 0.035,
  weight_decay: 0.28, batch_size: 32}
- {dim: 96, seq_len: 200, dropout: 0.22, item_difficulty: true, item_penalty: 0.51, learning_rate: 0.035,
  weight_decay: 0.14, batch_size: 16}
dkt-history:
- {dim: 32, seq_len: 200, dropout: 0.36, item_difficulty: true, item_vectors: true, item_penalty: 2.1,
  learning_rate: 0.039, weight_decay: 0.24, batch_size: 32}
- {dim: 128, seq_len: 100, dropout: 0.53, item_difficulty: false, item_vectors: true, item_penalty: 0.7,
  learning_rate: 0.017, weight_decay: 0.25, batch_size: 16}
irt:  # These two were picked by hand.
- {abilities: 2, skill_penalty: 3.0, item_penalty: 0.7, learning_rate: 0.08, batch_size: 32}
- {abilities: 12, skill_penalty: 5.0, item_penalty: 1.0, learning_rate: 0.05, batch_size: 16}
bkt:
- {forgetting: true, skill_penalty: 0.016, learning_rate: 0.074, batch_size: 32}
- {forgetting: true, skill_penalty: 1.8, learning_rate: 0.047, batch_size: 32}
logistic:
- {item_penalty: 0.15, skill_penalty: 4.8, learning_rate: 0.13, batch_size: 64}
- {item_penalty: 0.27, skill_penalty: 0.96, learning_rate: 0.058, batch_size: 16}
akt:
- {dim: 32, heads: 4, blocks: 2, seq_len: 50, dropout: 0.42, item_difficulty: true, item_penalty: 0.34,
  learning_rate: 0.003, weight_decay: 0.36, batch_size: 128}
- {dim: 64, heads: 2, blocks: 1, seq_len: 50, dropout: 0.34, item_difficulty: true, item_penalty: 4.2,
  learning_rate: 0.0033, weight_decay: 0.14, batch_size: 128}
simplekt:
- {dim: 32, heads: 4, blocks: 1, seq_len: 200, dropout: 0.22, distance_bias: true, item_difficulty: true,
  item_penalty: 0.49, learning_rate: 0.0042, weight_decay: 0.049, batch_size: 64}
- {dim: 64, heads: 8, blocks: 2, seq_len: 200, dropout: 0.2, distance_bias: true, item_difficulty: true,
  item_penalty: 0.74, learning_rate: 0.013, weight_decay: 0.034, batch_size: 16}
