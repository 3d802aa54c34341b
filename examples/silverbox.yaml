# An electronic Duffing oscillator (Wigren and Schoukens), driven by V1 and measured as V2. Its
# 65,000 fitted samples are cut into windows. The rest of the record is simulated freely.
name: silverbox
task: dynamics
data:
  dataset: silverbox
  time_step: 1
  where: time >= 40650 and time < 127400
  observe: [V2]
  inputs:
    V1: {column: V1, interpolation: cubic}  # It swings within a few samples.
  validation: {after: 105711}
model:
  hidden_states: 1
