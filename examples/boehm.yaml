# STAT5's dimers moving in and out of the nucleus, after Boehm et al. (2014). The table is the
# measurements of Benchmark-Models-PEtab.
#   bnode upload measurementData_Boehm_JProteomeRes2014.tsv --name boehm
name: boehm
task: dynamics
data: {dataset: boehm, variable: observableId, value: measurement, series: null}
model:
  states:
    A:
      rate: -2 * binding * A^2 - binding * A * B + (2 * out_AA + out_AB) * nucleus / cytoplasm
      initial: 207.6 * ratio
      scale: 100
    B:
      rate: -2 * binding * B^2 - binding * A * B + (2 * out_BB + out_AB) * nucleus / cytoplasm
      initial: 207.6 * (1 - ratio)
      scale: 100
    AA: {rate: binding * A^2 - k_imp_homo * AA, initial: 0}
    AB: {rate: binding * A * B - k_imp_hetero * AB, initial: 0}
    BB: {rate: binding * B^2 - k_imp_homo * BB, initial: 0}
    nuclear_AA: {rate: k_imp_homo * AA * cytoplasm / nucleus - out_AA, initial: 0}
    nuclear_AB: {rate: k_imp_hetero * AB * cytoplasm / nucleus - out_AB, initial: 0}
    nuclear_BB: {rate: k_imp_homo * BB * cytoplasm / nucleus - out_BB, initial: 0}
  quantities:
    binding: k_phos * 1.25e-7 * exp(-Epo_degradation_BaF3 * t)
    out_AA: k_exp_homo * nuclear_AA
    out_AB: k_exp_hetero * nuclear_AB
    out_BB: k_exp_homo * nuclear_BB
    active_A: AB + 2 * AA * share
    active_B: AB + 2 * BB * (1 - share)
    all_A: active_A + A * share
    all_B: active_B + B * (1 - share)
    pSTAT5A_rel: 100 * active_A / all_A
    pSTAT5B_rel: 100 * active_B / all_B
    rSTAT5A_rel: 100 * all_A / (all_A + all_B)
  parameters:
    Epo_degradation_BaF3: {type: lognormal, scale: 5}
    k_exp_hetero: {type: lognormal, scale: 5}
    k_exp_homo: {type: lognormal, scale: 5}
    k_imp_hetero: {type: lognormal, scale: 5}
    k_imp_homo: {type: lognormal, scale: 5}
    k_phos: {type: lognormal, loc: 7, scale: 5}
    ratio: 0.693
    share: 0.107
    cytoplasm: 1.4
    nucleus: 0.45
