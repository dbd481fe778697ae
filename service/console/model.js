// The page of one model version.

import { get, modelPath, send } from "./api.js";
import { badge, card, code, el, figure, notice, quiet, row, select, table } from "./dom.js";
import { reportCard } from "./report.js";
import { trafficCard } from "./traffic.js";
import { trialCard } from "./trial.js";

export const modelAddress = (model, version) => `#${new URLSearchParams(version ? { model, version } : { model })}`;

export async function modelPage(name, version, onDeleted) {
  const model = await get(`${modelPath(name)}?${new URLSearchParams(version ? { version } : {})}`);
  const top = [heading(model, onDeleted), notice("bad", model.reason), notice("custom", model.warning)];
  if (!model.sha256) return top;
  const report = await get(`${modelPath(name)}/ops?version=${model.version}`);
  const facts = el("div.columns", {}, signaturesCard(model), reportCard(report));
  return [...top, await trialCard(model), trafficCard(model), facts];
}

function heading(model, onDeleted) {
  const choices = model.versions.map((number) => [number, `Version ${number}`]).reverse();
  const versions = select("Version", choices, () => (location.hash = modelAddress(model.name, versions.value)));
  versions.value = model.version;

  const problem = el("div");
  const onclick = () => {
    if (!confirm(`Delete version ${model.version} of ${model.name}?`)) return;
    const deletion = send("DELETE", `${modelPath(model.name)}?version=${model.version}`);
    deletion.then(onDeleted, (error) => problem.replaceChildren(notice("bad", error.message)));
  };
  const size = model.size < 1e6 ? `${figure(model.size / 1e3)} kB` : `${figure(model.size / 1e6)} MB`;
  const about = model.example ? `${size} · the example, served until the first upload` : size;
  const state = badge(model.state === "ready" ? "good" : "bad", model.state);
  const title = el("div.row.grow", {}, el("h1", {}, model.name), state, quiet(about));
  return el("div", {}, row(title, versions, !model.example && el("button.danger", { onclick }, "Delete")), problem);
}

function signaturesCard(model) {
  return card("Signatures", null, Object.entries(model.signatures).flatMap(signatureParts));
}

function signatureParts([key, signature]) {
  const describe = (side) => (tensor) => [
    quiet(side),
    code(tensor.name),
    [tensor.dtype, quiet(quantizationText(tensor.quantization))],
    el("code.whole", {}, `[${tensor.shape.join(", ")}]`),
  ];
  const tensors = [...signature.inputs.map(describe("input")), ...signature.outputs.map(describe("output"))];
  return [
    row(code(key), signature.stateful && badge("flex", "stateful"), !signature.runnable && badge("bad", "cannot run")),
    table(["", "Name", "Type", "Shape"], tensors),
  ];
}

function quantizationText(quantization) {
  if (!quantization) return "";
  const { scale, zero_point, axis } = quantization;
  return Array.isArray(scale) ? `quantized along axis ${axis}` : `scale ${figure(scale)}, zero ${zero_point}`;
}
