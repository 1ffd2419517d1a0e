// The frame around the views, and the loop that draws them.

import { dated, live, redraw } from "./api.js";
import { h, patch } from "./dom.js";
import { relative } from "./format.js";
import { badge, forgetSuccesses, outcomeCards } from "./parts.js";
import { add } from "./views/add.js";
import { backups } from "./views/backups.js";
import { history } from "./views/history.js";
import { members } from "./views/members.js";
import { overview } from "./views/overview.js";
import { tokens } from "./views/tokens.js";
import { upgrade } from "./views/upgrade.js";
import { volumes } from "./views/volumes.js";

/** @type {{path: string, title: string, draw: () => Child}[]} */
const views = [
  { path: "overview", title: "Overview", draw: overview },
  { path: "members", title: "Members", draw: members },
  { path: "add", title: "Add a node", draw: add },
  { path: "history", title: "History", draw: history },
  { path: "tokens", title: "Tokens", draw: tokens },
  { path: "volumes", title: "Volumes", draw: volumes },
  { path: "backups", title: "Backups", draw: backups },
  { path: "upgrade", title: "Upgrade", draw: upgrade },
];

/** An answer that takes longer than this, in milliseconds, is as good as none. */
const patience = 6000;

/**
 * Why what is on the page may no longer be true.
 * @param {Live<Status>} status
 * @param {number} shownSince when the oldest answer in the view came
 */
function doubt(status, shownSince) {
  if (status.failure || (status.waiting && Date.now() - status.asked > patience)) {
    return "The cluster is out of reach." + (shownSince ? ` What you see is from ${relative(shownSince)}.` : "");
  }
  if (status.value?.findings?.some(({ code }) => code === "quorum-lost")) {
    return `${status.value.node.name} has lost the quorum. It shows what it last knew, and can change nothing.`;
  }
  return "";
}

function draw() {
  const view = views.find(({ path }) => location.hash === "#" + path) ?? views[0];
  const status = live("status");
  const about = live("about", { every: Infinity });
  const [content, shownSince] = dated(view.draw);
  const warning = doubt(status, shownSince);
  document.title = `${view.title} · Muster`;
  const page = h("div", { id: "app" },
    h("header", {},
      h("div.brand", {}, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Muster"),
      h("nav", { "aria-label": "Views" }, views.map((each) => h("a", { href: "#" + each.path, "aria-current": each === view && "page" }, each.title))),
      h("div.connection", { title: about.value && "Asking " + about.value.via },
        warning ? badge("error", "Not live") : status.value && badge("good", "Live from " + status.value.node.name))),
    h("div.alert", { role: "alert" }, warning && h("p", {}, warning)),
    h("main", { "data-key": view.path, class: warning && "doubtful" },
      h("h1", { tabindex: -1 }, view.title),
      h("div.outcome", { role: "status" }, outcomeCards()),
      content));
  const focused = document.activeElement;
  patch(/** @type {Element} */ (document.getElementById("app")), page);
  if (focused && !focused.isConnected) refocus(focused.getAttribute("aria-label"));
}

/**
 * Keeps the keyboard's place when what had the focus has moved or gone.
 * @param {string | null} label
 */
function refocus(label) {
  const same = label && document.querySelector(`[aria-label="${CSS.escape(label)}"]`);
  /** @type {HTMLElement} */ (same || document.querySelector(".outcome .card") || document.querySelector("h1")).focus();
}

window.addEventListener("redraw", draw);
window.addEventListener("hashchange", () => {
  forgetSuccesses();
  draw();
  document.querySelector("h1")?.focus();
});
setInterval(() => document.hidden || redraw(), 1000);
draw();
