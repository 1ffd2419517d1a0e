// Who reaches whom.

import { live, redraw } from "../api.js";
import { h } from "../dom.js";
import { count, relative } from "../format.js";
import { answer, findingCard, paged, table } from "../parts.js";

/** More nodes than this do not fit the ring, and are not probed unasked. */
const mostDrawn = 17;

let wanted = false;

/** @param {Matrix} result */
function picture({ matrix }) {
  const links = matrix.flatMap((row) => (row.paths ?? []).map(({ target, broken }) => ({ from: row.node, to: target, broken })));
  const broken = links.filter((link) => link.broken);
  const offline = matrix.filter((row) => row.offline).map((row) => row.node);
  const troubled = new Set([...broken.flatMap(({ from, to }) => [from, to]), ...offline]);
  const names = matrix.length <= mostDrawn ? matrix.map((row) => row.node) : [...troubled].slice(0, mostDrawn);
  const summary = `${count(links.length, "path")} probed, ${broken.length} broken. ${count(offline.length, "node")} offline.`;
  const place = (/** @type {string} */ name, radius = 110) => {
    const angle = (2 * Math.PI * names.indexOf(name)) / names.length;
    return { x: Math.round(radius * Math.sin(angle)), y: Math.round(-radius * Math.cos(angle)) };
  };
  const hasBreak = (/** @type {string} */ a, /** @type {string} */ b) => broken.some(({ from, to }) => (from === a && to === b) || (from === b && to === a));
  const lines = links.filter(({ from, to }) => names.includes(from) && names.includes(to)).map(({ from, to }) => {
    const [a, b] = [from, to].sort().map((name) => place(name));
    return h(hasBreak(from, to) ? "line.broken" : "line", { x1: a.x, y1: a.y, x2: b.x, y2: b.y });
  });
  const nodes = names.map((name) => {
    const dot = place(name);
    const label = place(name, 130);
    return h(offline.includes(name) ? "g.offline" : "g", {},
      h("circle", { cx: dot.x, cy: dot.y, r: 9 }),
      h("text", { x: label.x, y: label.y + 5, "text-anchor": Math.abs(label.x) < 12 ? "middle" : label.x > 0 ? "start" : "end" }, name.length > 14 ? name.slice(0, 13) + "…" : name));
  });
  return h("figure", {},
    names.length > 0 && h("svg", { viewBox: "-240 -150 480 300", role: "img", "aria-label": summary }, lines, nodes),
    h("figcaption", {}, summary, names.length > 0 && " A dashed line is broken, and a hollow dot is offline.", matrix.length > mostDrawn && " Only nodes with trouble are drawn."));
}

/** @param {Matrix} result */
function ways({ matrix }) {
  // A way serves both IP families, which are probed apart.
  const all = new Map(matrix.flatMap((row) => (row.paths ?? []).flatMap(({ way }) => (way ? [[`${row.node} ${way.to}`, { from: row.node, ...way }]] : []))));
  const relayedFirst = [...all.values()].sort((a, b) => Number(a.direct) - Number(b.direct));
  return all.size > 0 && table("Paths", relayedFirst, (way) => `${way.from} ${way.to}`, {
    "From": (way) => way.from,
    "To": (way) => way.to,
    "Path": (way) => (way.direct ? "Direct" : `Relayed by ${way.relay}`),
    "Round trip": (way) => `${(way.roundTrip / 1e6).toFixed(1)} ms`,
  });
}

/** @param {number} members */
export function paths(members) {
  const automatic = members <= mostDrawn;
  const read = automatic || wanted ? live("probe-cluster", { every: automatic ? 15000 : Infinity }) : undefined;
  const probe = () => {
    wanted = true;
    if (read) read.asked = 0;
    redraw();
  };
  return h("section", {},
    h("h2", {}, "Who reaches whom"),
    h("div.bar", {}, h("button", { onclick: probe }, "Probe now"), h("span.quiet", {}, read?.waiting ? "Probing…" : read?.value && `Probed ${relative(read.at)}`)),
    read && answer(read, (result) => [picture(result), paged("paths", result.findings, findingCard), ways(result)]));
}
