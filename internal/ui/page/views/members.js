import { ask, change, live, redraw } from "../api.js";
import { h } from "../dom.js";
import { count, gibibytes } from "../format.js";
import { act, answer, badge, confirmed, findingCard, paged, table, when } from "../parts.js";
import { paths } from "./paths.js";

let filter = "";

/** @param {Member} member */
function state(member) {
  if (member.kubeadm) return badge("plain", "By kubeadm");
  if (member.replaceable) return badge("warning", "To be replaced");
  if (!member.online) return badge("error", "Offline");
  if (member.etcdDown) return badge("error", "etcd is down");
  if (member.trouble) return badge("error", "Failing");
  return member.vitals ? badge(member.vitals.ready ? "good" : "warning", member.vitals.ready ? "Ready" : "Starting") : badge("good", "Online");
}

/**
 * @param {number} share
 * @param {string} text
 */
const gauge = (share, text) => [h("progress", { value: share.toFixed(2), "aria-hidden": "true" }), h("small", {}, text)];

/** @param {Member} member */
function actions({ name, online, replaceable }) {
  const about = live("about", { every: Infinity }).value;
  if (!about) return undefined;
  const remove = () => act(`Prepare to remove ${name}`, async () => {
    confirmed("remove", name, (await ask("node-removal", name)).consequences, async () => {
      await change("node-remove", name);
      return `${name} is removed.`;
    });
    return "";
  });
  const replace = () => confirmed("replace", name, [about.replacement.replace("%s", name)], async () => {
    await change("node-replace", name);
    return `The next machine that joins as ${name} takes its place, unless the old one comes back first.`;
  });
  return h("div.buttons", {},
    h("button", { onclick: remove, "aria-label": `Remove ${name}` }, "Remove"),
    !online && !replaceable && h("button", { onclick: replace, "aria-label": `Replace ${name}` }, "Replace"));
}

/** @param {Member[]} all */
function list(all) {
  /** @param {Member} member */
  const rank = (member) => (member.online || member.kubeadm ? 2 : 0) + (member.role === "server" ? 0 : 1);
  const matching = all.filter((member) => [member.name, member.role, ...(member.addresses ?? [])].some((text) => text.includes(filter)));
  return table("Members", matching.sort((a, b) => rank(a) - rank(b)), (member) => member.id, {
    "Name": (member) => [h("strong", {}, member.name), h("small", {}, member.role, member.leader && ", leads etcd")],
    "State": (member) => [state(member), !member.kubeadm && h("small", {}, member.online ? "seen now" : member.lastSeen ? ["seen ", when(member.lastSeen)] : "not seen by this server")],
    "Addresses": (member) => (member.addresses ?? []).map((address) => h("div", {}, h("code", {}, address))),
    "Version": (member) => [member.kubernetes, h("small", {}, member.muster && "Muster " + member.muster)],
    "Certificate ends": (member) => when(member.vitals?.certificateEnd),
    "CPU": ({ vitals }) => (vitals ? gauge(vitals.cpu, `${Math.round(100 * vitals.cpu)} % of ${count(vitals.cores, "core")}`) : "–"),
    "Memory": ({ vitals }) => (vitals?.memory ? gauge(vitals.memoryUsed / vitals.memory, `${gibibytes(vitals.memoryUsed)} of ${gibibytes(vitals.memory)} GiB`) : "–"),
    "Actions": actions,
  });
}

/** @param {Member[]} all */
function troubles(all) {
  const findings = all.flatMap(({ name, trouble }) => (trouble ? [{ ...trouble, evidence: [{ label: "member", value: name }, ...(trouble.evidence ?? [])] }] : []));
  return h("div.troubles", {}, findings.length > 0 && [h("h2", {}, "What to mend"), paged("troubles", findings, findingCard)]);
}

export function members() {
  /** @param {Event} event */
  const narrow = (event) => {
    filter = /** @type {HTMLInputElement} */ (event.target).value.trim().toLowerCase();
    redraw();
  };
  return answer(live("members"), ({ members }) => [
    h("div.bar", {},
      h("input", { type: "search", value: filter, oninput: narrow, placeholder: "Name, role or address", "aria-label": "Filter the members" }),
      h("span.quiet", {}, count(members.length, "member"))),
    h("div", {}, list(members)),
    troubles(members),
    paths(members.length),
  ]);
}
