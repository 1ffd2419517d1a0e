import { live } from "../api.js";
import { h } from "../dom.js";
import { count, relative } from "../format.js";
import { answer, findingCard, paged } from "../parts.js";
import { progress } from "./upgrade.js";

/**
 * @param {string} figure
 * @param {string} label
 */
const tile = (figure, label) => h("div.tile", {}, h("strong", {}, figure), h("span", {}, label));

/** @param {Status} status */
function verdict(status) {
  const findings = status.findings ?? [];
  const errors = findings.filter(({ severity }) => severity === "error").length;
  if (errors > 0) return h("h2.verdict.error", {}, `The cluster needs attention: ${count(errors, "error")}`);
  if (status.cluster.votesLacking) return h("h2.verdict.error", {}, "This server counts no majority, so the cluster may have stopped");
  if (!status.ready) return h("h2.verdict.warning", {}, "The server is not ready yet");
  if (findings.length > 0) return h("h2.verdict.warning", {}, `The cluster works, with ${count(findings.length, "warning")}`);
  return h("h2.verdict.good", {}, "The cluster is well");
}

export function overview() {
  const list = live("members", { every: 4000 });
  const backups = live("backup-list", { every: 30000 }).value?.backups;
  const upgrading = live("upgrade-status", { every: 10000 }).value;
  const read = live("status");
  return answer(read, (status) => {
    const { id, members, servers, serversInReach, failuresTolerated = 0 } = status.cluster;
    const online = list.failure ? undefined : list.value?.members.filter((member) => member.online || member.kubeadm).length;
    return [
      read.failure ? h("h2.verdict.plain", {}, "Whether the cluster is well is unknown") : verdict(status),
      h("div.tiles", {},
        tile(`${online ?? "?"} of ${members}`, "members online"),
        tile(`${serversInReach} of ${servers}`, "servers in reach"),
        tile(String(failuresTolerated), `more ${failuresTolerated === 1 ? "server" : "servers"} may fail`),
        tile(backups ? (backups[0] ? relative(backups[0].created) : "None") : "?", "newest backup")),
      upgrading && ["running", "paused"].includes(upgrading.state) && h("p", {}, h("a", { href: "#upgrade" }, progress(upgrading))),
      h("h2", {}, "Findings"),
      h("div", {}, status.findings?.length ? paged("findings", status.findings, findingCard) : h("p.quiet", {}, "No node reports anything wrong.")),
      h("p.quiet", {}, `Cluster ${id}, Kubernetes ${status.node.kubernetes}, Muster ${status.node.muster}`),
    ];
  });
}
