// Only what a server cannot do: local time, the clipboard, double clicks, and keeping the reader's place.
"use strict";

const version = document.getElementById("version").dataset;
let place = { open: [], scroll: 0, landmarks: [] };

function showLocalTimes() {
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.textContent = moment.toLocaleString([], { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
  }
}

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  const source = document.getElementById(target.dataset.copy);
  getSelection().selectAllChildren(source);
  // The clipboard needs HTTPS or loopback. Elsewhere the text is left selected.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(source.textContent);
  target.textContent = "Copied";
});

document.addEventListener("htmx:configRequest", (event) => {
  event.detail.headers["x-page-version"] = version.version;
  if (document.hidden) event.preventDefault();
});

// What the reader sees, nearest to the top first. At the very top there is none, so that news comes into view.
function landmarks() {
  if (scrollY === 0) return [];
  return [...document.querySelectorAll("main [id]")]
    .filter((element) => element.checkVisibility?.() ?? element.offsetParent)
    .map((element) => ({ id: element.id, box: element.getBoundingClientRect() }))
    .filter(({ box }) => box.bottom > 0 && box.top < innerHeight)
    .map(({ id, box }) => ({ id, top: box.top }))
    .sort((one, other) => Math.abs(one.top) - Math.abs(other.top));
}

// The field that is being typed in goes before any landmark.
function fieldInUse() {
  const element = document.activeElement;
  if (!element.matches("input, select, textarea")) return null;
  return { element, top: element.getBoundingClientRect().top };
}

function keepInPlace({ element, top }) {
  const shift = element.getBoundingClientRect().top - top;
  // A page that is shorter than its window cannot scroll.
  document.body.style.minHeight = `${scrollY + shift + innerHeight}px`;
  scrollBy(0, shift);
}

function showLatestFlag() {
  const figure = document.getElementById("figure");
  const flag = [...document.querySelectorAll("#figure .timeline .flag")].at(-1);
  if (flag) figure.scrollLeft += flag.getBoundingClientRect().right - figure.getBoundingClientRect().right + 40;
}

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.xhr.status !== 200) return;
  version.version = detail.xhr.getResponseHeader("x-page-version");
  place = {
    open: [...document.querySelectorAll("details[id][open]")].map((details) => details.id),
    summary: document.activeElement.closest("summary")?.parentElement.id,
    scroll: document.getElementById("figure")?.scrollLeft,
    flagged: document.getElementById("figure")?.dataset.flagged,
    field: fieldInUse(),
    landmarks: landmarks(),
  };
});

document.addEventListener("htmx:afterSwap", () => {
  for (const id of place.open) document.getElementById(id)?.setAttribute("open", "");
  document.getElementById(place.summary)?.firstElementChild.focus({ preventScroll: true });
  document.getElementById("figure")?.scrollTo(place.scroll, 0);
  if (document.getElementById("figure")?.dataset.flagged !== place.flagged) showLatestFlag();
  showLocalTimes();
  if (place.field?.element.isConnected) {
    keepInPlace(place.field);
    return;
  }
  const kept = place.landmarks.find(({ id }) => document.getElementById(id));
  if (kept) scrollBy(0, document.getElementById(kept.id).getBoundingClientRect().top - kept.top);
});

// By the status of a refresh that failed: what happened, and the label and address of what to do.
const FAILURES = {
  0: ["The dashboard is not answering, so this page may be out of date."],
  401: ["You are logged out, or the token has changed, so this page is no longer updated.", "Log in again", location.pathname + location.search],
  404: ["What this page shows has been deleted.", "Go to the sessions", "/sessions"],
  503: ["The dashboard or its store is away, so this page may be out of date."],
};
// These two come from a reverse proxy that cannot reach the dashboard.
FAILURES[502] = FAILURES[504] = FAILURES[0];

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  const notice = document.getElementById("offline");
  const status = String(detail.xhr.status);
  notice.hidden = Boolean(detail.successful);
  if (notice.hidden || notice.dataset.status === status) return;
  notice.dataset.status = status;
  const [text, label, href] = FAILURES[status] ?? [`The dashboard answered with error ${status}, so this page may be out of date.`];
  notice.textContent = text;
  if (!label) return;
  notice.append(" ", Object.assign(document.createElement("a"), { href, textContent: label }));
});

// A download leaves its page open, so the same form may be sent again after this time.
const RESEND_AFTER_MS = 3000;
let lastSent = {};

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const order = `${form.action} ${new URLSearchParams(new FormData(form, event.submitter))}`;
  if (order === lastSent.order && event.timeStamp - lastSent.time < RESEND_AFTER_MS) {
    event.preventDefault();
    return;
  }
  lastSent = { order, time: event.timeStamp };
});

addEventListener("pageshow", () => {
  lastSent = {};
});

// A filter loads its own page again, which should open where the reader was.
document.addEventListener("submit", ({ target: form }) => {
  if (form.method !== "get" || new URL(form.action).pathname !== location.pathname) return;
  sessionStorage.setItem(`scroll ${location.pathname}`, scrollY);
});

function returnToFilter() {
  const top = sessionStorage.getItem(`scroll ${location.pathname}`);
  sessionStorage.removeItem(`scroll ${location.pathname}`);
  if (top) scrollTo(0, Number(top));
}

// Not every browser opens the fold that holds the turn that a link names.
function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  const fold = target?.parentElement.closest("details:not([open])");
  if (!fold) return;
  fold.open = true;
  target.scrollIntoView();
}

addEventListener("hashchange", revealTarget);

showLocalTimes();
returnToFilter();
revealTarget();

// A timeline that is wider than its frame opens on its latest finding.
showLatestFlag();
