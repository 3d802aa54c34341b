// A random text without which the session's cookie does not count. A browser sends that cookie to
// every port of the host, but keeps this key, in local storage, for the dashboard's port alone.

const NAME = "bnode-page-key";

export function pageKey() {
  return localStorage.getItem(NAME) ?? "";
}

export function ensurePageKey() {
  if (pageKey()) return;
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  localStorage.setItem(NAME, Array.from(bytes, (b) => b.toString(16).padStart(2, "0")).join(""));
}
