// Keeps a page up to date.
//
// Pages ask again for all that they show, so an outage leaves no gap to fill. An event stream
// would hold one of the six connections that a browser allows all its tabs together.

import { notice } from "../parts/states.js";
import { ApiError, OfflineError } from "./api.js";
import { show } from "./dom.js";
import { refreshSession } from "./session.js";

const PAUSE_MS = 1000;
// So that a page whose answers are slow takes at most a fifth of the server's time.
const REST_FACTOR = 4;
const LONGEST_PAUSE_MS = 10_000;
// A server that hangs refuses no connection: it only keeps silent.
const SILENCE_MS = 10_000;

/**
 * Runs `refresh` until `signal` aborts, and shows what goes wrong in the element `problem`.
 * Returns a function that has it run again at once.
 */
export function poll(signal, problem, refresh) {
  let wake = () => {};
  let wanted = false;
  const now = () => {
    wanted = true;
    wake();
  };
  document.addEventListener("visibilitychange", now, { signal });
  signal.addEventListener("abort", now);

  async function repeat() {
    while (!signal.aborted) {
      wanted = false;
      const started = performance.now();
      const refused = await attempt(signal, problem, refresh);
      const rest = Math.max(PAUSE_MS, REST_FACTOR * (performance.now() - started));
      const pause = refused ? LONGEST_PAUSE_MS : Math.min(rest, LONGEST_PAUSE_MS);
      if (wanted) continue;
      await new Promise((resolve) => {
        wake = resolve;
        if (!document.hidden) setTimeout(resolve, pause);
      });
    }
  }

  queueMicrotask(repeat);
  return now;
}

/** Resolves to whether the server refused, which asking again at once would not change. */
async function attempt(signal, problem, refresh) {
  const offline = document.getElementById("offline");
  const alarm = setTimeout(() => signal.aborted || (offline.hidden = false), SILENCE_MS);
  try {
    await refresh().catch(async (error) => {
      if (error.status === 401) await refreshSession();
      throw error;
    });
    offline.hidden = true;
    show(problem);
    return false;
  } catch (error) {
    if (signal.aborted) return false;
    offline.hidden = !(error instanceof OfflineError);
    if (error instanceof OfflineError) return false;
    if (!(error instanceof ApiError)) console.error(error);
    show(problem, notice("bad", error.message));
    return true;
  } finally {
    clearTimeout(alarm);
  }
}

/** Wraps `work` so that it runs only when its first argument differs from the last that worked. */
export function onChange(work) {
  let done;
  return async (key, ...rest) => {
    const text = JSON.stringify(key);
    if (text === done) return;
    done = undefined;
    await work(key, ...rest);
    done = text;
  };
}
