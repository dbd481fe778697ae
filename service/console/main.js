// The frame: the key, the list of models, the two drop zones, and which page the address names.

import { get, key, modelPath, send, useKey } from "./api.js";
import { cataloguePage } from "./catalogue.js";
import { acceptFiles, badge, el, notice, quiet, stack } from "./dom.js";
import { modelAddress, modelPage } from "./model.js";
import { reportCard } from "./report.js";

const byId = (id) => document.getElementById(id);
let latestPage = 0;

/** Show what `build` resolves to, unless another page was asked for meanwhile. */
async function show(build) {
  const page = ++latestPage;
  const parts = await build().catch((error) => [notice("bad", error.message), error.report && reportCard(error.report)]);
  if (page === latestPage) document.querySelector("main").replaceChildren(stack(parts));
}

async function addressedPage() {
  const address = new URLSearchParams(location.hash.slice(1));
  const onOperators = address.has("operators");
  byId("operators-tab").ariaCurrent = onOperators;
  byId("models-tab").ariaCurrent = !onOperators;
  const { models } = await get("models");
  const name = onOperators ? null : (address.get("model") ?? models[0]?.name);
  byId("models").replaceChildren(...models.map((model) => modelLink(model, model.name === name)));
  if (onOperators) return cataloguePage();
  return name ? modelPage(name, address.get("version"), () => show(() => goTo("#"))) : [quiet("There are no models.")];
}

function goTo(address) {
  history.pushState(null, "", address);
  return addressedPage();
}

function modelLink(model, current) {
  const note = model.state === "ready" ? el("small", {}, `v${model.version}`) : badge("bad", model.state);
  return el("a", { href: modelAddress(model.name), ariaCurrent: current }, model.name, note);
}

async function sendFile(zone, method, path, file) {
  const bar = zone.querySelector("progress");
  Object.assign(bar, { hidden: false, value: 0 });
  // Once the file is sent the server compiles it, for a time that nobody knows.
  const onprogress = ({ loaded, total }) => (loaded < total ? (bar.value = loaded / total) : bar.removeAttribute("value"));
  try {
    const { status, text } = await send(method, path, { body: file, type: "application/octet-stream", onprogress });
    return { status, answer: JSON.parse(text) };
  } finally {
    bar.hidden = true;
  }
}

async function upload(file) {
  const suggestion = file.name.replace(/\.tflite$/i, "").replace(/[^\w.-]+/g, "-");
  const name = prompt("Serve it under this name. A name in use gets a new version.", suggestion);
  if (!name) return;
  await show(async () => {
    const { status, answer } = await sendFile(byId("upload"), "PUT", modelPath(name), file);
    const news = status === 201 ? `Version ${answer.version} is now served.` : `This file is already version ${answer.version}.`;
    return [notice("good", news), ...(await goTo(modelAddress(name)))];
  });
}

async function inspection(file) {
  const { answer } = await sendFile(byId("inspect"), "POST", "inspect", file);
  return [el("h1", {}, file.name), quiet("Inspected only; nothing was stored."), reportCard(answer)];
}

acceptFiles(byId("upload"), upload);
acceptFiles(byId("inspect"), (file) => show(() => inspection(file)));
// By default, a file that misses its zone replaces the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

byId("key").value = key();
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  show(addressedPage);
};

addEventListener("hashchange", () => show(addressedPage));
// A link to the current address changes no hash, but must still lead back from an inspection or an error.
addEventListener("click", ({ target }) => {
  if (target.closest("a[href^='#']")?.hash === location.hash) show(addressedPage);
});
show(addressedPage);
