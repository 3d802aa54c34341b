# The job that runs a hand-written script out of GPU memory: the reference model under the published
# rule, with every step's weights kept and the validation split scored every 10 steps.
#   bnode run examples/keep_every_step.yaml
# Its draws take 840 MB of disk. The metric gpu_peak_bytes shows what it takes of the GPU.
preset: mnist-sgld
name: keep-every-step
data: {batch_size: 128}
sampler: {type: sgld_legacy}
run: {epochs: 5, burn_in: 0, thin: 1, evaluate_every: 10}
