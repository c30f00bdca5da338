// Only what a server cannot do: local time, the clipboard, and keeping the reader's place when a page refreshes.
"use strict";

const version = document.getElementById("version").dataset;
let place = { open: [], scroll: 0 };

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

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.xhr.status !== 200) return;
  version.version = detail.xhr.getResponseHeader("x-page-version");
  place = {
    open: [...document.querySelectorAll("details[id][open]")].map((details) => details.id),
    summary: document.activeElement.closest("summary")?.parentElement.id,
    scroll: document.getElementById("figure")?.scrollLeft,
  };
});

document.addEventListener("htmx:afterSwap", () => {
  for (const id of place.open) document.getElementById(id)?.setAttribute("open", "");
  document.getElementById(place.summary)?.firstElementChild.focus({ preventScroll: true });
  document.getElementById("figure")?.scrollTo(place.scroll, 0);
  showLocalTimes();
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  document.getElementById("offline").hidden = Boolean(detail.successful);
});

showLocalTimes();

// A timeline that is wider than its frame opens on its latest finding.
const figure = document.getElementById("figure");
const flag = [...(figure?.querySelectorAll(".flag") ?? [])].at(-1);
if (flag) figure.scrollLeft = flag.getBoundingClientRect().right - figure.getBoundingClientRect().right + 40;
