import { patiently, signIn } from "../api.js";
import { el, field, fill, notice } from "../dom.js";
import { waiting } from "../messages.js";

const code = (text) => el("code", {}, text);

export function signInPage(root, { reason, done }, signal) {
  const token = el("input", { type: "password", required: true, autocomplete: "current-password" });
  const message = el("div", {}, reason && notice("warn", reason));

  async function submit(event) {
    event.preventDefault();
    try {
      await patiently(
        () => signIn(token.value),
        (error) => fill(message, waiting(error)),
        signal,
      );
      if (!signal.aborted) done();
    } catch (error) {
      fill(message, notice("bad", error.status === 401 ? "That token is wrong, or has been revoked." : error.message));
    }
  }

  fill(
    root,
    el(
      "form",
      { class: "card sign-in", onsubmit: submit },
      el("h1", {}, "Sign in"),
      el("p", {}, "Open the link that petac printed when it started, or enter a token from whoever runs it."),
      message,
      field("Token", token),
      el("button", { class: "primary" }, "Sign in"),
      el(
        "p",
        { class: "muted" },
        ["The first token is in the file ", code("token"), " in petac's data folder, whose path ", code("petac serve")],
        [" prints at its start. If ", code("PETAC_TOKEN"), " is set, that is the token."],
      ),
    ),
  );
  token.focus();
}
