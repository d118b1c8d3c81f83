model: logistic
settings:
  item_penalty: {default: 1.0, low: 0.1, high: 20.0, log: true, needs: items}
  skill_penalty: {default: 1.0, low: 0.03, high: 100.0, log: true}
  learning_rate: {default: 0.05, low: 0.01, high: 0.2, log: true}
  weight_decay: 0.0
  batch_size: {default: 32, choices: [16, 32, 64, 128]}
