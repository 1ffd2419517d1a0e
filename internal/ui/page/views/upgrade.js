import { live } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { answer, badge, command, findingCard, paged, table, when } from "../parts.js";

/** @param {Upgrade} up */
export function progress(up) {
  const upgraded = up.nodes.filter(({ stage }) => stage === "upgraded").length;
  return `The upgrade to Muster ${up.muster} ${up.state === "failed" ? "has failed" : "is " + up.state}: ${upgraded} of ${count(up.nodes.length, "node")} upgraded`;
}

/** @param {Upgrade["nodes"][number]} node */
function stageOf({ stage, online }) {
  if (stage === "due") return badge("plain", online ? "Due" : "Due when it is back");
  const tone = stage === "upgraded" ? "good" : stage === "failed" ? "error" : "warning";
  return badge(tone, stage[0].toUpperCase() + stage.slice(1).replace("-", " "));
}

/** What root may type next on a server. The page only shows an upgrade, since one runs a program as root on every machine. */
const next = { running: ["pause", "abort"], paused: ["resume", "abort"], failed: ["abort"], none: ["FILE --dry-run"], aborted: [], done: [] };

export function upgrade() {
  return answer(live("upgrade-status"), (up) => [
    up.state === "none" ? h("p.quiet", {}, "No upgrade has been begun in this cluster. To plan one, on a server:") : [
      h("h2.verdict." + (up.state === "done" ? "good" : up.state === "failed" ? "error" : "plain"), {}, progress(up)),
      h("p.quiet", {}, `It has Kubernetes ${up.kubernetes}, and was begun on ${up.by} `, when(up.started)),
      h("div", {}, paged("upgrade findings", up.findings, findingCard)),
      table("Nodes", up.nodes, ({ name }) => name, {
        Name: ({ name }) => name, Role: ({ role }) => role, Architecture: ({ arch }) => arch, Muster: ({ muster }) => muster, Stage: stageOf,
      }),
    ],
    next[up.state].map((words) => command("muster upgrade " + words)),
  ]);
}
