// Middle tones that read on both themes, so that no chart is drawn anew when the theme changes.

const SERIES = [
  "#4c78f0",
  "#f08c2e",
  "#19a98c",
  "#d9539b",
  "#9569e0",
  "#2aa9d2",
  "#9aa526",
  "#b5754c",
];

export const GREY = "#8a93a3";
export const RED = "#e5484d";

// More curves than this cannot be told apart, and a job may have a thousand chains.
export const MOST_CHAINS = 16;

export function colour(index) {
  return SERIES[index % SERIES.length];
}

export function faded(hex, opacity) {
  const [red, green, blue] = hex.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return `rgba(${red}, ${green}, ${blue}, ${opacity})`;
}
