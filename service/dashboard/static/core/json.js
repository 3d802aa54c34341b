// Specs as JSON text.

const LONG_INTEGER = /":\s*\d{16}/;

/** A seed may have more digits than a number holds, and a copy of its job must not round it. */
export function parseJson(text) {
  const exact = (_, value, { source }) => (/^\d{16,}$/.test(source) ? JSON.rawJSON(source) : value);
  return JSON.parse(text, JSON.rawJSON && LONG_INTEGER.test(text) ? exact : undefined);
}

export function isNested(value) {
  return value !== null && typeof value === "object" && !JSON.isRawJSON?.(value);
}

/** JSON in which whatever fits on a line is on one, so that a layer reads as a row. */
export function compactJson(value, indent = "", width = 90) {
  if (!isNested(value)) return JSON.stringify(value);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const entries = (write) =>
    Object.entries(value).map(
      ([key, inner]) => (Array.isArray(value) ? "" : `${JSON.stringify(key)}: `) + write(inner),
    );
  const line = open + entries((inner) => compactJson(inner, "", Infinity)).join(", ") + close;
  if (indent.length + line.length <= width) return line;
  const lines = entries((inner) => compactJson(inner, `${indent}  `, width));
  return `${open}\n${lines.map((each) => `${indent}  ${each}`).join(",\n")}\n${indent}${close}`;
}
