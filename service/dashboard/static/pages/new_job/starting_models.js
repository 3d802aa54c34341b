// Equations to start from, with guesses at their parameters that follow the size of the data.
//
// `observed` are the names that a table usually measures. `guesses` takes
// the series' `span`, its largest `dose`, and the `peak` and `mean` of each observed name.

export const STARTING_MODELS = {
  neural: { title: "A neural ODE" },
  growth: {
    title: "Growth",
    equations: "x' = r * x * (1 - x / K)",
    observed: ["x"],
    guesses: ({ span, peak }) => ({ r: 5 / span, K: peak.x }),
  },
  predation: {
    title: "Predator and prey",
    equations:
      "prey' = alpha * prey - beta * prey * predator\n" +
      "predator' = delta * prey * predator - gamma * predator",
    observed: ["prey", "predator"],
    guesses({ span, mean }) {
      const rate = (4 * Math.PI) / span; // Two cycles.
      return { alpha: rate, beta: rate / mean.predator, delta: rate / mean.prey, gamma: rate };
    },
  },
  sir: {
    title: "An epidemic (SIR)",
    equations: "S' = -beta * S * I / N\nI' = beta * S * I / N - gamma * I\nR' = gamma * I",
    observed: ["I"],
    initial: { S: "N - I", R: "0" },
    guesses: ({ span, peak }) => ({ beta: 20 / span, gamma: 7 / span, N: 3 * peak.I }),
  },
  dosing: {
    title: "Dosing",
    // If `ka` were free, absorption and elimination could swap places and fit just as well.
    equations:
      "depot' = -ka * depot\ncentral' = ka * depot - CL * conc\n" +
      "conc = central / V\nka = CL / V + excess",
    observed: ["conc"],
    isDosed: true,
    guesses({ span, peak, dose }) {
      const volume = dose / peak.conc;
      return { excess: 20 / span, CL: (3 * volume) / span, V: volume };
    },
  },
};
