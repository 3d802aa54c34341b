// Every view has an address: #/SECTION/PART/PART?QUERY

export function currentPlace() {
  const [path, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...parts] = path.split("/");
  return { section, parts, query: new URLSearchParams(rest.join("?")) };
}

/** Leaves out what is null, undefined or empty. */
export function withQuery(path, values = {}) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  const query = String(new URLSearchParams(given)).replaceAll("%2C", ",");
  return query ? `${path}?${query}` : path;
}

/** Changes the query, for a page that has already changed what it shows. */
export function rememberInAddress(changes) {
  const values = { ...Object.fromEntries(currentPlace().query), ...changes };
  history.replaceState(null, "", withQuery(location.hash.split("?")[0] || "#/", values));
}

export function go(address) {
  location.hash = address;
}
