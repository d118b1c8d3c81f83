model: irt
settings:
  abilities: {default: 8, choices: [1, 2, 4, 8, 12]}
  skill_penalty: {default: 2.0, low: 0.3, high: 20.0, log: true}
  item_penalty: {default: 1.0, low: 0.3, high: 5.0, log: true, needs: items}
  learning_rate: {default: 0.08, low: 0.03, high: 0.15, log: true}
  weight_decay: 0.0
  batch_size: {default: 32, choices: [16, 32, 64, 128]}
  patience: 2
