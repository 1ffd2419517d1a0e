import { change, live } from "../api.js";
import { h } from "../dom.js";
import { count, megabytes, relative } from "../format.js";
import { act, answer, findingCard, table, when } from "../parts.js";

const take = () => act("Take a backup", async (outcome) => {
  const taken = await change("backup-take");
  outcome.findings = taken.findings;
  return `The backup is taken, and has ${megabytes(taken.backups[0].size)}.`;
});

/** @param {string} location */
const verify = (location) => act(`Verify ${location}`, async () => {
  const { objects, members } = await change("backup-verify", location);
  return `The backup is whole, and opens: ${location} holds ${count(members.length, "member")} and ${count(objects, "object")}.`;
});

export function backups() {
  return answer(live("backup-list", { every: 10000 }), ({ backups, findings }) => [
    h("div.bar", {},
      h("button.primary", { onclick: take }, "Back up now"),
      h("span.quiet", {}, backups[0] ? `The newest was taken ${relative(backups[0].created)}.` : "There is no backup yet.")),
    h("div", {}, findings.map(findingCard)),
    backups.length > 0 && table("Backups", backups, (entry) => entry.location, {
      "Taken": (entry) => [h("strong", {}, when(entry.created)), h("small", {}, entry.kind)],
      "By": (entry) => entry.server,
      "Size": (entry) => megabytes(entry.size),
      "Location": (entry) => h("code", {}, entry.location),
      "Actions": (entry) => h("button", { onclick: () => verify(entry.location), "aria-label": `Verify ${entry.location}` }, "Verify"),
    }),
  ]);
}
