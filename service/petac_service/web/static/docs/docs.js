// Swagger UI, taught to offer a curl line that carries the token, and to send the body that STOW-RS takes.

import { json, patiently, signedIn } from "../api.js";

const RELATED = 'multipart/related; type="application/dicom"';
const FORM = "multipart/form-data";

const isStow = (method, url) => method === "POST" && new URL(url).pathname.startsWith("/dicomweb/");

/** Swagger UI encodes files only as a form. That body is multipart/related too, once it is called so. */
function withStowAsForm(description) {
  for (const { post } of Object.values(description.paths)) {
    const form = post?.requestBody?.content[RELATED];
    if (form) post.requestBody = { content: { [FORM]: form }, description: `The files are sent as \`${RELATED}\`.` };
  }
  return description;
}

async function requestInterceptor(request) {
  if (!isStow(request.method, request.url) || !(request.body instanceof FormData)) return request;
  const encoded = new Response(request.body);
  request.headers["Content-Type"] = encoded.headers.get("Content-Type").replace(FORM, RELATED);
  return Object.assign(request, { body: await encoded.arrayBuffer() });
}

/** The page is signed in by a cookie, which curl lacks. Its -F sends any multipart type, and adds the boundary. */
function curlWithToken({ fn: { requestSnippetGenerator_curl_bash: usual } }) {
  function command(request) {
    const text = usual(request).replace(FORM, isStow(request.get("method"), request.get("url")) ? RELATED : FORM);
    const hasToken = request.hasIn(["headers", "Authorization"]);
    return hasToken ? text : text.replace(/^curl/, () => 'curl -H "Authorization: Bearer $PETAC_TOKEN"');
  }
  return { fn: { requestSnippetGenerator_curl_bash: command } };
}

const [waiting, signIn] = document.querySelectorAll("#reference p");
const description = await patiently(
  async () => (await signedIn()) && json("/openapi.json"),
  (error) => (waiting.textContent = `${error.message} The page keeps trying.`),
);
[waiting.hidden, signIn.hidden] = [true, false];
if (description) {
  SwaggerUIBundle({
    spec: withStowAsForm(description),
    dom_id: "#reference",
    validatorUrl: null, // or it sends the API's address to an outside validator
    syntaxHighlight: { activated: false }, // colouring a study's metadata would take minutes
    requestSnippetsEnabled: true,
    requestSnippets: { languages: ["curl_bash"] },
    showMutatedRequest: false,
    plugins: [curlWithToken],
    requestInterceptor,
  });
}
