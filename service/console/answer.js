// The answer to an invocation: score bars for ranked outputs, and the text as the server wrote it.

import { code, el, figure } from "./dom.js";

const MOST_CHARACTERS = 20_000;
const MOST_RANKINGS = 8;

export function answerParts(text, milliseconds) {
  const outputs = [parse(text).outputs].flat().flatMap(Object.entries);
  const rankings = outputs.flatMap(([name, tensor]) => rankingsIn(tensor).map((entries) => [name, entries]));
  const charts = rankings.slice(0, MOST_RANKINGS).flatMap(([name, entries]) => [
    ...(rankings.length > 1 ? [code(name)] : []),
    scoreBars(entries),
  ]);
  const shown = text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}…` : text;
  const summary = el("summary", {}, `Answer as JSON · ${figure(milliseconds)} ms there and back`);
  return [...charts, el("details", { open: !charts.length }, summary, el("pre", {}, shown))];
}

/** The server writes NaN and Infinity bare, which JSON.parse refuses. */
function parse(text) {
  return JSON.parse(text.replace(/"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)/g, (token, bare) => (bare ? `"${bare}"` : token)));
}

function rankingsIn(tensor) {
  if (!Array.isArray(tensor)) return [];
  return tensor[0]?.score === undefined ? tensor.flatMap(rankingsIn) : [tensor];
}

function scoreBars(entries) {
  const scores = entries.map((entry) => Number(entry.score));
  const finite = scores.filter(Number.isFinite);
  const [low, high] = [Math.min(0, ...finite), Math.max(1, ...finite)];
  const cells = entries.flatMap((entry, n) => {
    const fill = el("div");
    fill.style.width = `${100 * ((scores[n] - low) / (high - low) || 0)}%`;
    const label = entry.label ?? `class ${entry.index}`;
    return [el("span", {}, label), el("div.bar", {}, fill), el("output", {}, scores[n].toFixed(4))];
  });
  return el("div.scores", {}, cells);
}
