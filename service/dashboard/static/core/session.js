// Whether this browser is signed in. The cookie itself is out of any script's reach.

import { ApiError, request } from "./api.js";
import { ensurePageKey } from "./page_key.js";

const PATH = "dashboard/session";

export const session = { signedIn: false, readOnly: false, onChange: () => {} };

export async function refreshSession() {
  const { signed_in: signedIn, read_only: readOnly } = await (await request("GET", PATH)).json();
  const changed = signedIn !== session.signedIn;
  Object.assign(session, { signedIn, readOnly });
  if (changed) session.onChange();
}

/** Resolves to why the token or key was refused, or to null. */
export async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) return "A token is printable ASCII: check how it was copied.";
  ensurePageKey();
  try {
    await request("POST", PATH, { headers: { Authorization: `Bearer ${token}` } });
    return null;
  } catch (error) {
    if (error instanceof ApiError) return error.message;
    throw error;
  }
}

export async function signOut() {
  await request("DELETE", PATH);
  await refreshSession();
}

/** The attributes of a control that changes something on the server. */
export function ifAllowed() {
  return session.readOnly ? { disabled: true, title: "Your token is read-only." } : {};
}
