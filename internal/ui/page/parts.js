// What several views are made of.

import { findingOf, redraw } from "./api.js";
import { h } from "./dom.js";
import { relative, sentence } from "./format.js";

/**
 * A mark goes with each colour, so that none of them has to be seen.
 * @param {"good" | "warning" | "error" | "plain"} tone
 * @param {string} text
 */
export const badge = (tone, text) => h("span.badge." + tone, {}, text);

/** @param {string | undefined} time */
export const when = (time) => (time ? h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time)) : "–");

let copied = "";

/** @param {string} text */
export function command(text) {
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    copied = text;
    redraw();
  };
  return h("div.command", {}, h("code", {}, text), h("button", { type: "button", onclick: copy }, copied === text ? "Copied" : "Copy"));
}

/** @param {Finding} finding */
export function findingCard(finding) {
  const facts = [...(finding.evidence ?? []), ...(finding.observedBy ? [{ label: "seen by", value: finding.observedBy }] : [])];
  // A fix has its commands between backquotes.
  const pieces = finding.fix.split("`");
  return h("article.finding." + (finding.severity === "warning" ? "warning" : "error"), {},
    h("h3", {}, badge(finding.severity === "warning" ? "warning" : "error", finding.code), " ", finding.summary),
    facts.length > 0 && h("dl", {}, facts.map(({ label, value }) => [h("dt", {}, label), h("dd", {}, value)])),
    h("p", {}, h("strong", {}, "Fix: "), pieces.map((piece, i) => (i % 2 ? h("code", {}, piece) : piece))),
    pieces.filter((_, i) => i % 2).map(command));
}

/**
 * Draws an answer. One that could not be renewed is dimmed, under the reason.
 * @template T
 * @param {Live<T>} read
 * @param {(value: T) => Child} draw
 */
export function answer(read, draw) {
  return h("div", {},
    h("div", {}, read.failure && findingCard(read.failure)),
    h("div", { class: read.failure && "stale" }, read.value ? draw(read.value) : !read.failure && h("p.quiet", {}, "Asking the cluster…")));
}

const pageSize = 100;

/** @type {Map<string, number>} */
const shownRows = new Map();

/**
 * A long list is drawn a page at a time.
 * @template T
 * @param {string} name
 * @param {T[]} items
 * @param {(item: T) => Child} draw
 * @returns {[Child, Child]} the items, and the button for more
 */
export function paged(name, items, draw) {
  const shown = shownRows.get(name) ?? pageSize;
  const more = () => {
    shownRows.set(name, shown + pageSize);
    redraw();
  };
  return [items.slice(0, shown).map(draw), items.length > shown && h("button.more", { onclick: more }, `Show more (${items.length - shown} left)`)];
}

/**
 * On a narrow screen each row becomes a card, whose lines are labelled by the headings.
 * @template T
 * @param {string} name
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {Record<string, (item: T) => Child>} columns
 */
export function table(name, items, keyOf, columns) {
  const entries = Object.entries(columns);
  const [rows, more] = paged(name, items, (item) => h("tr", { "data-key": keyOf(item) }, entries.map(([label, cell]) => h("td", { "data-label": label }, h("div", {}, cell(item))))));
  return [h("table", { "aria-label": name }, h("thead", {}, h("tr", {}, entries.map(([label]) => h("th", { scope: "col" }, label)))), h("tbody", {}, rows)), more];
}

/** The codes with which a change may have been made all the same. */
const unanswered = ["not-running", "peer-unreachable", "connection-lost", "component-failing", "quorum-lost", "server-busy"];

/** How many clicks in a row the latest was. A key counts as none. */
let clicks = 0;
window.addEventListener("click", (event) => (clicks = event.detail), { capture: true });

/** The first click's action may have ended already. */
const isSecondClick = () => clicks > 1;

/** @type {Outcome[]} */
let outcomes = [];

/**
 * Does something, beside whatever else is under way, and says how it went. It does not do the same thing twice at once.
 * @param {string} title says what, and so tells it from other things
 * @param {(outcome: Outcome) => Promise<string>} action returns what there is to say, which may be nothing
 */
export async function act(title, action) {
  if (outcomes.some((other) => other.title === title && other.running) || isSecondClick()) return;
  /** @type {Outcome} */
  const outcome = { title, running: true, said: "", findings: [] };
  outcomes = [outcome, ...outcomes.filter((other) => other.title !== title)];
  redraw();
  try {
    outcome.said = await action(outcome);
  } catch (error) {
    const finding = findingOf(error);
    outcome.findings = [finding];
    outcome.said = unanswered.includes(finding.code) ? `${title}: whether it was done is unknown. Look again once the cluster answers.` : `${title}: it was not done.`;
  }
  outcome.running = false;
  redraw();
}

/** Good news is stale on another view. */
export const forgetSuccesses = () => void (outcomes = outcomes.filter(({ running, findings }) => running || findings.length > 0));

export function outcomeCards() {
  return outcomes.filter(({ running, said }) => running || said).map((outcome) => {
    const dismiss = () => {
      outcomes = outcomes.filter((other) => other !== outcome);
      redraw();
    };
    return h("div.card", { "data-key": outcome.title, tabindex: -1 },
      h("div.bar", {}, h("p", {}, outcome.running ? outcome.title + "…" : outcome.said), !outcome.running && h("button", { onclick: dismiss }, "Dismiss")),
      outcome.findings.map(findingCard));
  });
}

/**
 * Says what will happen, and goes ahead only if told to. Cancel has the focus.
 * @param {string} verb
 * @param {string} subject
 * @param {string[]} consequences
 * @param {() => Promise<string>} action
 */
export function confirmed(verb, subject, consequences, action) {
  const goAhead = () => {
    if (!dialog.open) return;
    dialog.close();
    // A confirmation counts, even if it came right where the question was opened.
    clicks = 0;
    act(`${sentence(verb)} ${subject}`, action);
  };
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-labelledby": "question", onclose: () => dialog.remove() },
    h("h2", { id: "question" }, `${sentence(verb)} ${subject}?`),
    consequences.map((consequence) => h("p", {}, consequence)),
    h("div.buttons", {}, h("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"), h("button.danger", { onclick: goAhead }, sentence(verb)))));
  document.body.append(dialog);
  dialog.showModal();
}
