// Requests to the server. Paths are relative, so the console also works under a proxy's prefix.

const KEY = "tflserve-key";

export const key = () => sessionStorage.getItem(KEY) ?? "";
export const useKey = (value) => sessionStorage.setItem(KEY, value.trim());
export const modelPath = (name) => `models/${encodeURIComponent(name)}`;

/** Resolves to the status and text of the answer. A refusal rejects with an Error that has the fields of its body. */
export function send(method, path, { body, type, onprogress } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest(); // fetch() cannot report the progress of an upload.
    request.open(method, path);
    if (key()) request.setRequestHeader("Authorization", `Bearer ${key()}`);
    if (type) request.setRequestHeader("Content-Type", type);
    request.upload.onprogress = onprogress;
    request.onerror = () => reject(new Error("The server cannot be reached, or it closed the connection."));
    request.onload = () =>
      request.status < 300 ? resolve({ status: request.status, text: request.responseText }) : reject(refusal(request));
    request.send(body);
  });
}

export const get = async (path) => JSON.parse((await send("GET", path)).text);

function refusal(request) {
  if (!request.getResponseHeader("Content-Type")?.includes("json")) {
    return new Error(`A proxy answered ${request.status} ${request.statusText}.`);
  }
  const body = JSON.parse(request.responseText);
  const hint = request.status === 401 ? " (in this console, enter the key at the top right)" : "";
  return Object.assign(new Error(body.error + hint), body);
}
