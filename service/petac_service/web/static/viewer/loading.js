// Fetching a job's layers, through a network that may fail for a while.

import { request } from "../api.js";
import { readLayer } from "./layer.js";

const RETRY_MS = 700;
const MOST_KEPT_BYTES = 600e6;

/** Resolve to a reply's body. Only an answer of the gateway is a failure: without one, `waiting` is told, and it asks again. */
export async function patiently(path, signal, waiting) {
  for (;;) {
    try {
      return await (await request(path, { signal })).arrayBuffer();
    } catch (error) {
      if (signal.aborted || error.status) throw error;
    }
    waiting();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** Return a function that resolves to a layer, and keeps those that were used last. */
export function layerLoader(path, version, waiting) {
  const kept = new Map();
  return async (name, frame, signal) => {
    const query = new URLSearchParams(frame === null ? { version } : { version, frame });
    const url = `${path}/${name}.nii?${query}`;
    const layer = kept.get(url) ?? readLayer(name, await patiently(url, signal, waiting));
    kept.delete(url);
    kept.set(url, layer);
    let bytes = 0;
    for (const [key, { values }] of [...kept].reverse()) {
      if ((bytes += values.byteLength) > MOST_KEPT_BYTES) kept.delete(key);
    }
    return layer;
  };
}
