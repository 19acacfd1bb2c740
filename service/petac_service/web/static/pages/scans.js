import { json, SIGNED_OUT } from "../api.js";
import { el, fill } from "../dom.js";
import { jobList } from "../jobs/list.js";
import { uploader } from "../jobs/upload.js";

// Kept while other pages are shown, so that an upload goes on and its outcome is there on return.
let upload;
addEventListener(SIGNED_OUT, () => (upload = null)); // it names patients, and the next to sign in may be another

export async function scansPage(root, _, signal) {
  upload ??= uploader(await json("/v1/models", { signal }));
  fill(root, el("h1", {}, "Correct a PET scan without a CT"), upload, jobList(signal));
}
