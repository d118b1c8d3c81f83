model: bkt
settings:
  forgetting: {default: false, choices: [false, true]}
  skill_penalty: {default: 0.3, low: 0.01, high: 10.0, log: true}
  learning_rate: {default: 0.05, low: 0.01, high: 0.2, log: true}
  weight_decay: 0.0
  batch_size: {default: 64, choices: [16, 32, 64, 128, 256]}
