// The REST API. Paths are relative, so the page also works under a proxy's prefix.

import { withQuery } from "./address.js";
import { parseJson } from "./json.js";
import { pageKey } from "./page_key.js";

/** The server refused. The message names the cause and the fix. */
export class ApiError extends Error {
  constructor(status, problem) {
    super(problem.detail);
    this.status = status;
    this.mistakes = problem.errors ?? [];
  }
}

export class OfflineError extends Error {
  constructor() {
    super("The server does not answer: check that `bnode serve` runs, and try again.");
  }
}

/** Resolves to the response, once its headers are there and tell of success. */
export async function request(method, path, { query, ...options } = {}) {
  const headers = { ...options.headers, "Bnode-Page-Key": pageKey() };
  const response = await connected(fetch(withQuery(path, query), { method, ...options, headers }));
  if (response.ok) return response;
  if (response.headers.get("Content-Type") === "application/problem+json") {
    throw new ApiError(response.status, await connected(response.json()));
  }
  if (response.status >= 502) throw new OfflineError(); // A proxy, with no server behind it.
  const detail = `Something in front of the server answered ${response.status}: check the proxy.`;
  throw new ApiError(response.status, { detail });
}

export async function get(path, query, signal) {
  return parseJson(await getText(path, query, signal));
}

export async function getText(path, query, signal) {
  return connected((await request("GET", `v1/${path}`, { query, signal })).text());
}

/** `body` is JSON text or a FormData. */
export async function post(path, body, options) {
  const response = await request("POST", `v1/${path}`, { body, ...options });
  return parseJson(await connected(response.text()));
}

/** The address for a link to a route. A link can set no header, so the page key is in its query. */
export function linkTo(path) {
  return withQuery(`v1/${path}`, { page_key: pageKey() });
}

export function jobPath(id) {
  return `jobs/${encodeURIComponent(id)}`;
}

export function formOf(files, fields = {}) {
  const form = new FormData();
  for (const file of files) form.append("file", file);
  for (const [name, value] of Object.entries(fields)) if (value) form.append(name, value);
  return form;
}

/** Fetch reports a broken connection as a TypeError, also halfway through a body. */
async function connected(promise) {
  try {
    return await promise;
  } catch (error) {
    throw error instanceof TypeError ? new OfflineError() : error;
  }
}
