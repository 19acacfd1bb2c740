import { signedIn } from "../api.js";

// Left to itself, Swagger UI sends the API's address to an outside validator.
if (await signedIn()) SwaggerUIBundle({ url: "/openapi.json", dom_id: "#reference", validatorUrl: null });
