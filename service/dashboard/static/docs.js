// Starts Swagger UI on the page /docs, which may run no inline code.

SwaggerUIBundle({
  url: "openapi.json",
  domNode: document.querySelector("main"),
  deepLinking: true,
});
