import { ask, change, Failure, live } from "../api.js";
import { h } from "../dom.js";
import { megabytes, relative } from "../format.js";
import { act, answer, badge, confirmed, table, when } from "../parts.js";

/**
 * Starts a job, and returns it once it has ended well.
 * @param {VolumeRequest} request
 */
async function run(request) {
  let job = await change(`volume-${request.kind}`, request);
  while (!job.done) job = await ask("volume-job", job.id);
  if (job.failure) throw new Failure(job.failure);
  return job;
}

/**
 * @param {string} said
 * @param {VolumeJob} job
 */
const withNotes = (said, job) => [said, ...(job.notes ?? [])].join(" ");

/** @param {string} claim */
const backUp = (claim) => act(`Back up ${claim}`, async () => {
  const job = await run({ kind: "backup", claim });
  return withNotes(`${claim} is backed up to ${job.places?.join(" and ")}.`, job);
});

/** @param {VolumeRequest} request */
const relocate = (request) => act(`Prepare to ${request.kind} ${request.claim}`, async () => {
  confirmed(request.kind, request.claim, (await ask("volume-weigh", request)).consequences, async () => {
    const job = await run(request);
    return withNotes(`${request.claim} is on ${job.node}${job.taken ? ", as it was " + relative(job.taken) : ""}.`, job);
  });
  return "";
});

/**
 * Lets a person choose, before anything is asked of the cluster.
 * @param {string} question
 * @param {Record<string, [text: string, value: string][]>} fields
 * @param {(chosen: string[]) => void} then
 */
function choose(question, fields, then) {
  const selects = Object.entries(fields).map(([name, options]) => h("label", {}, name, h("select", { name }, options.map(([text, value]) => h("option", { value }, text)))));
  const goOn = () => {
    dialog.close();
    then([...dialog.querySelectorAll("select")].map(({ value }) => value));
  };
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-labelledby": "choice", onclose: () => dialog.remove() },
    h("h2", { id: "choice" }, question),
    h("div.bar", {}, selects),
    h("div.buttons", {}, h("button", { onclick: () => dialog.close() }, "Cancel"), h("button.primary", { onclick: goOn }, "Next"))));
  document.body.append(dialog);
  dialog.showModal();
}

/** @returns {[string, string][]} */
const nodes = () => (live("members").value?.members ?? []).filter(({ online, duties }) => online && duties.includes("worker")).map(({ name }) => [name, name]);

/** @param {Volume} volume */
const move = ({ claim, node }) => choose(`Move ${claim}`, { "To": nodes().filter(([name]) => name !== node) }, ([to]) => relocate({ kind: "move", claim, to }));

/** @param {string} claim */
const restore = (claim) => act(`List the backups of ${claim}`, async () => {
  const times = [...new Set((await ask("volume-backups", claim)).backups.map(({ taken }) => taken))];
  if (times.length === 0) return `No machine in reach has a backup of ${claim}.`;
  choose(`Restore ${claim}`, { "As it was": times.map((time) => [relative(time), time]), "On": [["Its own node, or any", ""], ...nodes()] },
    ([at, to]) => relocate({ kind: "restore", claim, at, to }));
  return "";
});

/** @param {Volume} volume */
function protection({ lastBackup, places, placesOffline = [], node, scheduled }) {
  const isOffMachine = places.some((place) => place !== node);
  return [
    lastBackup ? h("strong", {}, when(lastBackup)) : badge(scheduled ? "warning" : "plain", "None"),
    lastBackup && !isOffMachine && badge("warning", "No copy elsewhere"),
    places.length > 0 && places.length === placesOffline.length && badge("warning", "No copy in reach"),
    h("small", {}, [places.length > 0 && "on " + places.join(", "), !scheduled && "not scheduled"].filter(Boolean).join("; ")),
  ];
}

/**
 * @param {Volume} volume
 * @param {VolumeJob | undefined} job
 */
function actions(volume, job) {
  const { claim, online, node } = volume;
  if (job) return h("span.quiet", {}, `A ${job.kind} is under way: ${job.stage}; ${megabytes(job.sent)} sent`);
  return h("div.buttons", {},
    online && h("button", { onclick: () => backUp(claim), "aria-label": `Back up ${claim}` }, "Back up"),
    h("button", { onclick: () => restore(claim), "aria-label": `Restore ${claim}` }, "Restore"),
    online && nodes().some(([name]) => name !== node) && h("button", { onclick: () => move(volume), "aria-label": `Move ${claim}` }, "Move"));
}

export function volumes() {
  // Each answer has the nodes walk through their volumes.
  return answer(live("volume-list", { every: 5000 }), ({ volumes, jobs }) => volumes.length === 0 ? h("p.quiet", {}, "No claim has a volume yet.") :
    table("Volumes", volumes, ({ claim }) => claim, {
      "Claim": ({ claim }) => h("strong", {}, claim),
      "Node": ({ node, online }) => [node, " ", !online && badge("error", "Offline")],
      "Size": ({ bytes }) => megabytes(bytes),
      "Last backup": protection,
      "Actions": (volume) => actions(volume, jobs.find(({ claim }) => claim === volume.claim)),
    }));
}
