// A model as equations, one on each line: `x' = RATE` for a state, `y = VALUE` for a quantity.

const LINE = /^\s*(?:d(\w+)\s*\/\s*dt|(\w+)\s*(['’′])?)\s*=(.*)$/;
// Not a function's, nor the e of 1e-3.
const NAME = /(?<![\w.])[A-Za-z_]\w*(?!\w|\s*\()/g;
const BUILT_IN = ["t", "pi"];

/** Returns `{name, isState, formula}` for each line. The server checks the formulas. */
export function readEquations(text) {
  return text
    .split("\n")
    .flatMap((line, index) => {
      if (!line.trim()) return [];
      const [whole, derived, name, prime, formula] = LINE.exec(line) ?? [];
      if (!whole) throw new Error(`Line ${index + 1} is not an equation, such as x' = -k * x.`);
      return [
        { name: derived ?? name, isState: Boolean(derived ?? prime), formula: formula.trim() },
      ];
    })
    .map((equation, index, all) => {
      if (all.findIndex(({ name }) => name === equation.name) === index) return equation;
      throw new Error(`${equation.name} has two equations: keep one.`);
    });
}

/** The names in the equations and in the `others` formulas that no equation defines. */
export function freeNames(equations, others) {
  const known = new Set([...BUILT_IN, ...equations.map(({ name }) => name)]);
  const text = [...equations.map(({ formula }) => formula), ...others].join(" + ");
  return [...new Set(text.match(NAME))].filter((name) => !known.has(name));
}
