// Fetching a job's layers, through a network that may fail for a while.

import { patiently, request } from "../api.js";
import { readLayer } from "./layer.js";

const MOST_KEPT_BYTES = 600e6;

/** A layer takes long enough to arrive that the network may fail in the middle of it. */
const download = async (url, signal) =>
  (await request(url, { signal })).arrayBuffer().catch((error) => {
    throw Object.assign(error, { passing: error instanceof TypeError });
  });

/** Return a function that resolves to a layer, and keeps those that were used last. */
export function layerLoader(path, version, waiting) {
  const kept = new Map();
  return async (name, frame, signal) => {
    const query = new URLSearchParams(frame === null ? { version } : { version, frame });
    const url = `${path}/${name}.nii?${query}`;
    const layer = kept.get(url) ?? readLayer(name, await patiently(() => download(url, signal), waiting, signal));
    kept.delete(url);
    kept.set(url, layer);
    let bytes = 0;
    for (const [key, { values }] of [...kept].reverse()) {
      if ((bytes += values.byteLength) > MOST_KEPT_BYTES) kept.delete(key);
    }
    return layer;
  };
}
