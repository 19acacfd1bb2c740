import { signIn } from "../api.js";
import { el, field, fill, notice } from "../dom.js";

export function signInPage(root, { reason, done }) {
  const token = el("input", { type: "password", required: true, autocomplete: "current-password" });
  const message = el("div", {}, reason && notice("warn", reason));

  async function submit(event) {
    event.preventDefault();
    try {
      await signIn(token.value);
      done();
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
    ),
  );
  token.focus();
}
