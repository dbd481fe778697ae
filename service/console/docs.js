// The API reference. Its requests carry the key that was entered in the console, unless another is given here.

import { key } from "./api.js";

SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  validatorUrl: null,
  requestInterceptor(request) {
    if (key()) request.headers.Authorization ??= `Bearer ${key()}`;
    return request;
  },
});
